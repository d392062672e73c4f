// tutti::Request.
#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <set>

#include "programs/cpp_ranks.h"

namespace {

using namespace cpp_ranks;
using namespace std::chrono_literals;
using tutti::Group;
using tutti::Request;

// More than is sent before its receive has come.
constexpr size_t long_count = 600'001;

template <class T>
concept Sends = requires(Group group) {
  group.isend(std::declval<T>(), 0);
};
template <class T>
concept Receives = requires(Group group) {
  group.irecv(std::declval<T>(), 0);
};
static_assert(Sends<const std::vector<int>&> && Sends<std::span<const int>> && Sends<const int&> &&
              Sends<tutti::Input>);
static_assert(Receives<std::array<int, 2>&> && Receives<std::span<int>> && Receives<int&> && Receives<tutti::Output>);
static_assert(!Sends<std::vector<int>> && !Sends<const std::vector<int>> && !Sends<int> &&
                  !Sends<const tutti::Blocks> && !Receives<std::array<int, 2>> && !Receives<int>,
              "a temporary is gone before its request ends");
static_assert(!Receives<const int&> && !Receives<const std::vector<int>&> && !Sends<int*&>);
static_assert(!std::is_copy_constructible_v<Request> && std::is_nothrow_move_constructible_v<Request>);

TEST(CppRequests, ShowInTheCounters) {
  on_every_rank([](const Group& world, int rank) {
    std::vector<int32_t> sent(25), got(25);
    Request receive = world.irecv(got, (rank + 2) % rank_count);
    world.isend(sent, (rank + 1) % rank_count).wait();
    receive.wait();
    const std::vector<tutti::Counter> counters = world.counters();
    const auto bytes = std::ranges::find(counters, "call_bytes", &tutti::Counter::name);
    ASSERT_NE(bytes, counters.end());
    EXPECT_EQ(bytes->value, 200);
    EXPECT_EQ(bytes->call, "send/recv");
    EXPECT_FALSE(bytes->on_gpu || bytes->peer || !bytes->interface.empty());
  });
}

TEST(CppRequests, MatchByTagInAnyOrder) {
  on_every_rank([](const Group& world, int rank) {
    constexpr int tag_count = 300;
    const int next = (rank + 1) % rank_count, previous = (rank + 2) % rank_count;
    std::vector<int> sent(tag_count), got(tag_count);
    std::vector<Request> requests;
    for (int tag = 0; tag < tag_count; ++tag) {
      sent[tag] = 1000 * rank + tag;
      requests.push_back(world.isend(sent[tag], next, tag));
      requests.push_back(world.irecv(got[tag_count - 1 - tag], previous, tag_count - 1 - tag));
    }
    tutti::wait_all(requests);
    for (int tag = 0; tag < tag_count; ++tag) EXPECT_EQ(got[tag], 1000 * previous + tag);
    EXPECT_EQ(requests[1].wait().tag, tag_count - 1);
    EXPECT_EQ(requests[1].wait().peer, previous);
  });
}

TEST(CppRequests, WildcardsTellPeerAndTag) {
  on_every_rank([](const Group& world, int rank) {
    const tutti::Located own{0.5 * rank, rank};
    Request send = world.isend(own, 0, 40 + rank);
    if (rank != 0) return;
    std::array<tutti::Located<double>, rank_count> got{};
    std::vector<Request> requests;
    for (auto& slot : got) requests.push_back(world.irecv(slot, TUTTI_ANY_RANK, TUTTI_ANY_TAG));
    std::multiset<int> peers;
    while (const std::optional<size_t> index = tutti::wait_any(requests, 60s)) {
      const auto [peer, tag] = requests[*index].wait();
      EXPECT_EQ(got[*index], (tutti::Located{0.5 * peer, peer}));
      EXPECT_EQ(tag, 40 + peer);
      peers.insert(peer);
    }
    EXPECT_EQ(peers, (std::multiset{0, 1, 2}));
  });
}

TEST(CppRequests, AReceiveThatIsCancelledOrDestroyedLeavesItsMessageToTheNext) {
  on_every_rank([](const Group& world, int rank) {
    const int peer = (rank + 1) % rank_count;
    int abandoned = -1, got = -1;
    std::array requests{world.irecv(abandoned, peer), world.irecv(abandoned, peer)};
    EXPECT_EQ(requests[0].test().has_value(), false);
    expect_error(TUTTI_ERROR_TIMEOUT, "within 3 ms", [&] { tutti::wait_any(requests, 3ms); });
    EXPECT_TRUE(requests[0].cancel());
    EXPECT_EQ(requests[0].wait().peer, TUTTI_NO_RANK);
    { const Request dropped = world.irecv(abandoned, TUTTI_ANY_RANK); }
    requests[1] = world.irecv(got, peer);
    world.barrier();
    Request send = world.isend(rank, (rank + 2) % rank_count);
    EXPECT_FALSE(send.cancel());
    while (!requests[1].test()) std::this_thread::yield();
    EXPECT_FALSE(requests[1].cancel());
    EXPECT_EQ(got, peer);
    EXPECT_EQ(abandoned, -1);
  });
}

TEST(CppRequests, AnotherThreadCancelsAWaitWhetherItHasBegunOrNot) {
  on_every_rank(
      [](const Group& world, int) {
        for (const auto delay : {0ms, 0ms, 0ms, 20ms}) {
          int never = 0;
          Request request = world.irecv(never, TUTTI_ANY_RANK);
          const std::jthread other([&] {
            std::this_thread::sleep_for(delay);
            EXPECT_TRUE(request.cancel());
          });
          EXPECT_EQ(request.wait().peer, TUTTI_NO_RANK);
        }
        world.barrier();
      },
      2);
}

TEST(CppRequests, TheDestructorHandsASendsBufferBack) {
  on_every_rank([](const Group& world, int rank) {
    std::vector<int> data(long_count, rank == 0 ? 5 : 0);
    if (rank == 0) {
      { const Request request = world.isend(data, 1); }
      std::fill(data.begin(), data.end(), -1);
    } else if (rank == 1) {
      std::this_thread::sleep_for(50ms);
      world.recv(data, 0);
      EXPECT_EQ(std::count(data.begin(), data.end(), 5), long_count);
    }
    world.barrier();
  });
}

TEST(CppRequests, AnExceptionDoesNotWaitForAReceiveThatNeverComes) {
  on_every_rank([](const Group& world, int rank) {
    const auto give_up = [&] {
      const std::vector<int> data(long_count);
      const Request request = world.isend(data, 1);
      throw std::logic_error("the program's own");
    };
    if (rank == 0) {
      EXPECT_THROW(give_up(), std::logic_error);
    }
    expect_error(TUTTI_ERROR_ABORTED, "an exception destroyed the request", [&] { world.barrier(); });
  });
}

TEST(CppRequests, WaitAllEndsEveryRequestBeforeItThrows) {
  on_every_rank(
      [](const Group& world, int rank) {
        const tutti::SubGroup pair("pair", {0, 1});
        const double wrong = 1;
        int first = 0, second = 0;
        if (rank == 1) {
          pair.send(wrong, 0);
          world.send(7, 0);
        } else {
          std::array requests{pair.irecv(first, 1), world.irecv(second, 1)};
          expect_error(TUTTI_ERROR_MISMATCH, "float64", [&] { tutti::wait_all(requests); });
          EXPECT_FALSE(requests[1].is_open());
          EXPECT_EQ(second, 7);
          expect_error(TUTTI_ERROR_MISMATCH, "float64", [&] { requests[0].wait(); });
        }
        world.barrier();
      },
      2);
}

TEST(CppRequests, ARefusedRequestAbortsItsGroup) {
  on_every_rank([](const Group& world, int rank) {
    int value = 0;
    if (rank == 1) expect_error(TUTTI_ERROR_ARGUMENT, "tag", [&] { world.isend(value, 0, -5).wait(); });
    expect_error(TUTTI_ERROR_ABORTED, "tag", [&] { world.irecv(value, TUTTI_ANY_RANK).wait(); });
  });
}

TEST(CppRequests, AFailureThatNobodyWaitsForIsPrintedOnce) {
  std::barrier meeting(2);
  testing::internal::CaptureStderr();
  on_every_rank(
      [&](const Group& world, int rank) {
        int never[2] = {};
        std::vector<Request> requests;
        if (rank == 0) {
          for (int& slot : never) requests.push_back(world.irecv(slot, 1));
        }
        meeting.arrive_and_wait();
        if (rank == 1) world.abort("out of fuel");
        expect_error(TUTTI_ERROR_ABORTED, "out of fuel", [&] { world.barrier(); });
      },
      2);
  const std::string printed = testing::internal::GetCapturedStderr();
  const size_t line = printed.find("nobody waited for it");
  ASSERT_NE(line, std::string::npos) << printed;
  EXPECT_LT(printed.find("out of fuel", line), printed.find('\n', line)) << printed;
  EXPECT_EQ(printed.rfind("nobody waited for it"), line) << printed;
}

}  // namespace
