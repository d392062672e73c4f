// Strangers at a rank's listener, garbled control messages, and allocations that fail during init.
#include <sys/syscall.h>

#include <atomic>
#include <random>
#include <thread>

#include "api/boundary.h"
#include "health/status_address.h"
#include "peers/handshake.h"
#include "runtime/exercise.h"
#include "runtime/failing_new.h"
#include "runtime/job.h"
#include "support/interrupt.h"

namespace tutti::test {
namespace {

Services& services_of(tutti_group_t group) { return pin_group(group)->communicator().services(); }

Descriptor knock(const IpAddress& address, const std::string& bytes) {
  Descriptor socket = dial_tcp(address);
  pollfd event{socket.get(), POLLOUT, 0};
  EXPECT_EQ(poll(&event, 1, 10000), 1);
  if (!bytes.empty()) send_with(socket, bytes, -1);
  return socket;
}

// What comes until the other end closes; fails where it stays open.
std::string read_to_the_end(const Descriptor& socket) {
  std::string bytes;
  for (pollfd event{socket.get(), POLLIN, 0}; poll(&event, 1, 10000) == 1;) {
    char buffer[256];
    const ssize_t count = read(socket.get(), buffer, sizeof buffer);
    if (count <= 0) return bytes;
    bytes.append(buffer, static_cast<size_t>(count));
  }
  ADD_FAILURE() << "a stranger was not dropped";
  return bytes;
}

TEST(Strangers, AreDroppedLearnNoSecretAndDelayNobody) {
  run({.size = 2, .hosts = {0, 1}}, [](const Rank& self) {
    std::vector<Descriptor> silent;
    if (self.rank == 0) {
      const Roster& roster = services_of(self.world).roster;
      const IpAddress listener = roster.addresses_of(1).at(0);
      knock(listener, "");
      for (int i = 0; i < 300; ++i) silent.push_back(knock(listener, i % 2 == 0 ? "" : "7 bytes"));
      EXPECT_EQ(read_to_the_end(silent.front()), "");
      EXPECT_EQ(read_to_the_end(knock(listener, "GET /metrics HTTP/1.1\r\nHost: node1\r\n\r\n")), "");
      const std::string from_another_job =
          Handshake::as_dialer(Secret{1}, 0, 1).hello() + std::string(sizeof(Proof), 'x');
      const std::string answer = read_to_the_end(knock(listener, from_another_job));
      EXPECT_EQ(answer.find(std::string(roster.secret.begin(), roster.secret.end())), std::string::npos);
    }
    self.meet();
    EXPECT_EQ(exercise({}, self.world), "");
  });
}

TEST(Strangers, CannotPassForARankWithoutTheSecret) {
  const auto shake = [](const Secret& dialers, const Secret& acceptors, int dialled_rank) {
    Handshake dialer = Handshake::as_dialer(dialers, 3, dialled_rank);
    Handshake acceptor = Handshake::as_acceptor(acceptors, 1, 4);
    acceptor.advance(dialer.advance(acceptor.advance(dialer.hello())));
    return acceptor.wanted_bytes() == 0 ? acceptor.peer_rank() : -1;
  };
  EXPECT_EQ(shake({1}, {1}, 1), 3);
  EXPECT_THROW(shake({2}, {1}, 1), Error);
  EXPECT_THROW(shake({1}, {1}, 2), Error);

  Handshake acceptor = Handshake::as_acceptor({1}, 1, 4);
  const std::string challenge = acceptor.advance(Handshake::as_dialer({2}, 3, 1).hello());
  EXPECT_THROW(acceptor.advance(challenge.substr(sizeof(Nonce))), Error) << "its own proof was sent back";
}

TEST(Strangers, GetNoStatusUnlessTheyAreTheJobsUser) {
  if (geteuid() != 0) GTEST_SKIP() << "Acting as another user needs root.";
  run({.size = 1}, [](const Rank& self) {
    const std::string name = status_socket_name(0, services_of(self.world).roster.job_id(), 0);
    const auto ask = [&] {
      const Descriptor socket = dial_name(name);
      EXPECT_TRUE(socket);
      send_with(socket, std::string(1, static_cast<char>(StatusWish::overview)), -1);
      return read_to_the_end(socket);
    };
    EXPECT_EQ(ask(), "!");
    std::jthread([&] {
      // The system call, unlike the C library's function, changes this thread alone.
      ASSERT_EQ(syscall(SYS_setresuid, -1, 65534, -1), 0);
      EXPECT_EQ(ask(), "");
    }).join();
  });
}

TEST(ControlMessages, ThatAreGarbledMakeTheirSenderUnreachableAndNothingWorse) {
  for (const bool on_one_host : {true, false}) {
    run({.size = 2, .hosts = {0, on_one_host ? 0 : 1}}, [](const Rank& self) {
      Control& control = services_of(self.world).control;
      std::mt19937 random(7);
      for (int i = 0; self.rank == 0 && i < 3000; ++i) {
        Writer body;
        for (auto length = random() % 96; length > 0; --length)
          body.put(static_cast<uint8_t>(random() % 4 == 0 ? random() : 0));
        const auto first = static_cast<unsigned>(Topic::shm_segment);
        control.post(1, static_cast<Topic>(first + random() % (static_cast<unsigned>(Topic::count) - first)), body);
      }
      for (int i = 0; self.rank == 1 && i < 1000 && !control.departure_of(0); ++i) std::this_thread::sleep_for(10ms);
      if (self.rank == 1) {
        std::this_thread::sleep_for(200ms);
        EXPECT_TRUE(control.departure_of(0) && !control.is_gone(0));
      }
      self.meet();
    });
  }
}

TEST(Init, AnAllocationThatFailsOnOneRankFailsThemAllWithThatReason) {
  // Rank 0 always opens the meeting, so that the victim makes the same allocations each time. It has, once it waits.
  static std::atomic<bool> is_waiting;
  set_interrupt_check([] {
    is_waiting = true;
    is_waiting.notify_all();
    return 0;
  });
  int told = 0;
  for (long failing = 1;; ++failing) {
    const std::string job = "allocation " + std::to_string(failing);
    const char* settings[] = {"TUTTI_TIMEOUT=0.3", "TUTTI_DEBUG=none", nullptr};
    const auto init = [&](int rank) {
      const tutti_config_t config{sizeof config, TUTTI_BOOTSTRAP_THREADS, job.c_str(), rank, 2, settings};
      return tutti_init(&config);
    };
    bool has_failed = false;
    tutti_result_t victims = TUTTI_SUCCESS;
    is_waiting = false;
    std::jthread victim([&] {
      is_waiting.wait(false);
      {
        const FailingAllocation failure(failing);
        victims = init(1);
        has_failed = FailingAllocation::has_happened();
      }
      if (victims == TUTTI_SUCCESS) tutti_finalize();
    });
    tutti_result_t result = TUTTI_SUCCESS;
    std::string sentence;
    // A new thread, since each checks for an interrupt only now and then.
    std::jthread([&] {
      result = init(0);
      sentence = tutti_last_error();
      victim.join();
      if (result != TUTTI_SUCCESS) return;
      // It came after the last gather, or in something that init can do without.
      EXPECT_ERROR(tutti_barrier(tutti_world(), nullptr), TUTTI_ERROR_PEER, "rank 1");
      tutti_finalize();
    }).join();
    if (result != TUTTI_SUCCESS) {
      // Before it has joined, a rank can only be missed.
      const bool may_not_have_joined = told == 0;
      EXPECT_THAT(
          sentence,
          testing::HasSubstr(result == TUTTI_ERROR_TIMEOUT && may_not_have_joined ? "rank 1 did not arrive" : "rank 1"))
          << failing;
      EXPECT_TRUE(result == TUTTI_ERROR_SYSTEM || may_not_have_joined) << failing << ": " << sentence;
      told += sentence.find("Out of memory") != std::string::npos ? 1 : 0;
    }
    if (!has_failed) break;
    // Waiting out each of the early ones would take long, and they are all alike.
    if (result != TUTTI_ERROR_SYSTEM) failing += 4;
  }
  set_interrupt_check(nullptr);
  EXPECT_GT(told, 50);
}

}  // namespace
}  // namespace tutti::test
