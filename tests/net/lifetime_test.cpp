// How connections begin and end.
#include <dirent.h>
#include <malloc.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "conformance.h"

namespace tutti::net_test {
namespace {

long open_descriptors() {
  DIR* folder = opendir("/proc/self/fd");
  long count = 0;
  while (readdir(folder)) ++count;
  closedir(folder);
  return count;
}

// Constant under sanitizers, which replace malloc and find leaks themselves.
long heap_bytes() {
  const auto heap = mallinfo2();
  return static_cast<long>(heap.uordblks + heap.hblkhd);
}

// Some networks notice a lost peer only when they send to it.
void expect_loss_while_sending(Traffic& traffic, size_t bytes) {
  try {
    repeat_until("CLOSED or ERROR", [&] {
      if (traffic.sends_finished()) traffic.send({bytes});
      traffic.step();
      return false;
    });
  } catch (const PluginFailure& failure) {
    EXPECT_STRNE(failure.what(), "");
  }
}

// This program again, as the connecting side.
class PeerProcess {
 public:
  PeerProcess() {
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends_) != 0) throw std::runtime_error("no socket pair");
    std::string words[] = {"tutti-net-conformance", options.plugin, "--peer", "--ip=" + options.ip,
                           "--device=" + std::to_string(options.device)};
    char* argv[] = {words[0].data(), words[1].data(), words[2].data(), words[3].data(), words[4].data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends_[1], peer_socket);
    const int error = posix_spawn(&pid_, "/proc/self/exe", &actions, nullptr, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends_[1]);
    if (error != 0) throw std::runtime_error(std::string("cannot start a peer: ") + std::strerror(error));
  }
  PeerProcess(const PeerProcess&) = delete;
  ~PeerProcess() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
    close(ends_[0]);
  }

  int socket() const { return ends_[0]; }

 private:
  int ends_[2];
  pid_t pid_ = 0;
};

class Lifetime : public TwoEndpoints {
 protected:
  void expect_no_growth(int default_cycles) {
    const auto cycle = [&](int number) {
      Pair pair(left_, right_);
      Traffic left(pair.left), right(pair.right);
      exchange(left, right, {8, 20'000});
      repeat_until("disconnect", [&] {
        const bool left_closed = pair.left.disconnect(number % 2);
        return pair.right.disconnect(number % 2) && left_closed;
      });
    };
    for (int i = 0; i < 20; ++i) cycle(i);
    const long descriptors = open_descriptors(), heap = heap_bytes();
    const int cycles = options.cycles ? options.cycles : default_cycles;
    for (int i = 0; i < cycles; ++i) cycle(i);
    // UCX may not have closed the last few sockets yet. A leak would cost one for each cycle.
    EXPECT_LE(open_descriptors(), descriptors + 4);
    // The constant covers malloc's caches; the smallest leak costs 32 bytes a cycle.
    EXPECT_LE(heap_bytes() - heap, 16'384 + 8L * cycles);
  }
};
using SlowLifetime = Lifetime;

TEST_F(Lifetime, TheSideThatJoinsFirstMaySendAtOnce) {
  Connection connecting(left_, true, options.ip), accepting(right_, false, options.ip);
  Traffic left(connecting), right(accepting);
  for (Traffic* end : {&left, &right}) {
    end->send({5, up_to(100'000)});
    end->expect({5, up_to(100'000)});
  }
  repeat_until("joining and exchanging", [&] {
    if (connecting.join(accepting.handle())) left.step();
    if (accepting.join(connecting.handle())) right.step();
    return left.idle() && right.idle();
  });
}

TEST_F(Lifetime, HandshakesThatOverlapFindTheirOwnPeers) {
  constexpr size_t element_count = 12;
  std::deque<Connection> connecting, accepting;
  for (size_t i = 0; i < element_count; ++i) {
    connecting.emplace_back(left_, true, options.ip);
    accepting.emplace_back(right_, false, options.ip);
  }
  repeat_until("all handshakes", [&] {
    bool all = true;
    for (size_t i = element_count; i-- > 0;) all &= connecting[i].join(accepting[i].handle());
    for (size_t i = 0; i < element_count; ++i) all &= accepting[i].join(connecting[i].handle());
    return all;
  });
  for (size_t i = 0; i < element_count; ++i) {
    Traffic left(connecting[i]), right(accepting[i]);
    exchange(left, right, {i});
  }
}

TEST_F(Lifetime, AnAbandonedHandshakeHarmsNoOther) {
  {
    Connection unused(right_, false, options.ip), connecting(left_, true, options.ip);
    connecting.join(unused.handle());
  }
  Pair pair(left_, right_);
  Traffic left(pair.left), right(pair.right);
  exchange(left, right, {77});
}

TEST_F(Lifetime, DrainDeliversFinishedSendsDespiteUnreadInput) {
  Pair pair(left_, right_);
  Traffic left(pair.left), right(pair.right);
  const std::vector<size_t> sizes{1, up_to(3 << 20), 0, up_to(1 << 20), 999};
  left.send(sizes);
  right.expect(sizes);
  const char header[TUTTI_NET_HEADER_BYTES] = {};
  tutti_net_request_t* never_received = nullptr;
  repeat_until("isend",
               [&] { return done(net->isend(pair.right.get(), header, nullptr, 0, nullptr, &never_received)); });
  repeat_until("the sends", [&] {
    if (!left.step()) right.step();  // The receiver lags as far as the plugin lets it.
    return left.sends_finished();
  });
  repeat_until("the messages", [&] {
    pair.left.disconnect(true);
    if (!right.idle()) right.step();
    return right.idle();
  });
  repeat_until("both disconnects", [&] {
    const bool left_closed = pair.left.disconnect(true);
    return pair.right.disconnect(true) && left_closed;
  });
}

TEST_F(Lifetime, ASendThatThePeerReceivedFinishesAfterThePeerHasClosed) {
  Pair pair(left_, right_);
  const std::vector<char> data(up_to(256 << 10));
  std::vector<char> received(data.size());
  const char header[TUTTI_NET_HEADER_BYTES] = {};
  tutti_net_request_t* send = nullptr;
  tutti_net_request_t* receive = nullptr;
  tutti_net_message_t message{};
  repeat_until("isend",
               [&] { return done(net->isend(pair.left.get(), header, data.data(), data.size(), nullptr, &send)); });
  // Another thread may probe the connection while the sender is away.
  const auto probe_left = [&] {
    tutti_net_message_t none{};
    if (send != nullptr) done(net->probe(pair.left.get(), &none));
    return true;
  };
  repeat_until("probe", [&] { return probe_left() && done(net->probe(pair.right.get(), &message)); });
  repeat_until("irecv", [&] { return done(net->irecv(pair.right.get(), received.data(), nullptr, &receive)); });
  repeat_until("the receive",
               [&] { return probe_left() && (receive == nullptr || done(net->test(pair.right.get(), receive))); });
  repeat_until("the disconnect", [&] { return probe_left() && pair.right.disconnect(true); });
  for (int i = 0; i < 100; ++i) probe_left();
  repeat_until("the send", [&] { return send == nullptr || done(net->test(pair.left.get(), send)); });
}

TEST_F(Lifetime, TwoSidesThatDrainDoNotWaitForEachOther) {
  Pair pair(left_, right_);
  Traffic left(pair.left), right(pair.right);
  for (Traffic* end : {&left, &right}) {
    end->send(std::vector(12, up_to(1 << 20)));
    end->step();
  }
  repeat_until("both disconnects", [&] {
    const bool left_closed = pair.left.disconnect(true);
    return pair.right.disconnect(true) && left_closed;
  });
}

TEST_F(Lifetime, ClearingDrainEndsTheWaitForASilentPeer) {
  Pair pair(left_, right_);
  Traffic left(pair.left);
  left.send(std::vector(12, up_to(1 << 20)));
  left.step();
  pair.left.disconnect(true);
  repeat_until("a forced disconnect", [&] { return pair.left.disconnect(false); });
}

TEST_F(Lifetime, AForcedDisconnectHandsBackItsBuffers) {
  Pair pair(left_, right_);
  Traffic left(pair.left), right(pair.right);
  const std::vector<size_t> sizes(2, up_to(12 << 20));
  for (Traffic* end : {&left, &right}) {
    end->send(sizes);
    end->expect(sizes);
  }
  for (Traffic* end : {&left, &right, &left}) end->step();
  repeat_until("a forced disconnect", [&] { return pair.left.disconnect(false); });

  // A late write changes the mark; a late read hands it to the peer, whose check of the payload fails.
  constexpr unsigned char mark = 0xA5;
  const std::vector<Buffer*> buffers = left.buffers_in_flight();
  if (buffers.empty()) GTEST_SKIP() << "The plugin finished every request at once.";
  for (Buffer* buffer : buffers) std::memset(buffer->data(), mark, buffer->size());
  expect_loss_while_sending(right, 1000);
  for (Buffer* buffer : buffers) {
    EXPECT_EQ(static_cast<size_t>(std::count(buffer->data(), buffer->data() + buffer->size(), mark)), buffer->size());
  }
}

TEST_F(Lifetime, AKilledPeerIsReported) {
  Connection connection(right_, false, options.ip);
  Traffic traffic(connection);
  {
    const PeerProcess peer;
    join_over(peer.socket(), connection);
    traffic.expect({100});
    repeat_until("the peer's message", [&] { return !traffic.step() && traffic.idle(); });
  }
  expect_loss_while_sending(traffic, up_to(1 << 20));
}

TEST_F(Lifetime, ConnectionsLeaveNothingBehind) { expect_no_growth(200); }

TEST_F(SlowLifetime, TenThousandConnectionsLeaveNothingBehind) { expect_no_growth(10'000); }

}  // namespace
}  // namespace tutti::net_test
