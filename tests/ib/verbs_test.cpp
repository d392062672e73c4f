// What the conformance suite does not ask of the ib plugin. It runs in the Soft-RoCE machine, as root.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "net/traffic.h"

namespace tutti::net_test {
namespace {

struct Plugin {
  Plugin() {
    setenv("TUTTI_CROSS_NIC", "1", 1);
    load_plugin(ALL_PORTS_PLUGIN_PATH);
  }
};

struct Peers : Plugin {
  explicit Peers(Settings left_settings = {}, Settings right_settings = {})
      : left_endpoint(std::move(left_settings)), right_endpoint(std::move(right_settings)) {
    join(left, right);
  }
  Endpoint left_endpoint, right_endpoint;
  Connection left{left_endpoint, true, ""}, right{right_endpoint, false, ""};
};

void expect_failure(const std::vector<const char*>& parts, const std::function<void()>& action) {
  try {
    action();
    ADD_FAILURE() << "It did not fail.";
  } catch (const PluginFailure& failure) {
    for (const char* part : parts) EXPECT_NE(std::strstr(failure.what(), part), nullptr) << failure.what();
  }
}

TEST(Verbs, SidesMayDifferInPortsQueuePairsAndMtu) {
  Peers peers({{"TUTTI_IB_QPS", "3"}}, {{"TUTTI_IB_HCA", "rxe1"}, {"TUTTI_IB_QPS", "2"}, {"TUTTI_IB_MTU", "1024"}});
  Traffic left(peers.left), right(peers.right);
  exchange(left, right, {0, 32'768, 32'769, 200'001});
}

TEST(Verbs, EachAdapterCountsItsOwnStripes) {
  Peers peers({{"TUTTI_IB_QPS", "1"}}, {{"TUTTI_IB_QPS", "1"}});
  Traffic left(peers.left), right(peers.right);
  left.send({1 << 20});
  right.expect({1 << 20});
  complete(left, right);
  const auto sent = traffic_of(peers.left), received = traffic_of(peers.right);
  ASSERT_GE(sent.size(), 2U);
  ASSERT_EQ(received.size(), sent.size());
  const double share = (1 << 20) / static_cast<double>(sent.size());
  for (const auto& [adapter, entry] : sent) EXPECT_NEAR(entry.sent_bytes, share, 1024) << adapter;
  for (const auto& [adapter, entry] : received) EXPECT_NEAR(entry.received_bytes, share, 1024) << adapter;
}

// Soft-RoCE takes at most 8 MiB in one write.
TEST(Verbs, APayloadIsSplitAtThePortsLimit) {
  Peers peers({{"TUTTI_IB_HCA", "rxe0"}}, {{"TUTTI_IB_HCA", "rxe0"}});
  Traffic left(peers.left), right(peers.right);
  left.send({(8 << 20) + 77});
  right.expect({(8 << 20) + 77});
  complete(left, right);
}

// Pages that the CPU may not touch stand for GPU memory.
TEST(Verbs, DeviceMemoryIsMovedAndFlushedByTheAdapterAlone) {
  constexpr size_t fixed_bytes = 140'001;
  const Buffer from(fixed_bytes), to(fixed_bytes);
  Peers peers;
  tutti_net_memory_t *from_memory = nullptr, *to_memory = nullptr;
  done(net->register_memory(peers.left_endpoint.get(), from.data(), fixed_bytes, TUTTI_NET_MEMORY_DEVICE, -1, 0,
                            &from_memory));
  done(net->register_memory(peers.right_endpoint.get(), to.data(), fixed_bytes, TUTTI_NET_MEMORY_DEVICE, -1, 0,
                            &to_memory));
  const auto finish = [&](Connection& end, tutti_net_request_t* request) {
    repeat_until("a request", [&] { return !request || done(net->test(end.get(), request)); });
  };
  unsigned char mark = 0;
  for (const auto& [bytes, memory] :
       {std::pair<size_t, tutti_net_memory_t*>{9, nullptr}, {9, from_memory}, {fixed_bytes, from_memory}}) {
    std::memset(from.data(), ++mark, bytes);
    mprotect(from.data(), fixed_bytes, memory ? PROT_NONE : PROT_READ);
    mprotect(to.data(), fixed_bytes, PROT_NONE);
    const char header[TUTTI_NET_HEADER_BYTES] = {};
    tutti_net_request_t *send = nullptr, *receive = nullptr, *flush = nullptr;
    tutti_net_message_t message;
    ASSERT_TRUE(done(net->isend(peers.left.get(), header, from.data(), bytes, memory, &send)));
    repeat_until("the message", [&] { return done(net->probe(peers.right.get(), &message)); });
    ASSERT_TRUE(done(net->irecv(peers.right.get(), to.data(), to_memory, &receive)));
    finish(peers.left, send);
    finish(peers.right, receive);
    ASSERT_TRUE(done(net->flush(peers.right.get(), to.data(), bytes, to_memory, &flush)) && flush);
    finish(peers.right, flush);
    for (const Buffer* buffer : {&from, &to}) mprotect(buffer->data(), fixed_bytes, PROT_READ | PROT_WRITE);
    EXPECT_EQ(static_cast<size_t>(std::count(to.data(), to.data() + fixed_bytes, mark)), bytes);
  }
  net->deregister_memory(peers.left_endpoint.get(), from_memory);
  net->deregister_memory(peers.right_endpoint.get(), to_memory);
}

TEST(Verbs, ALowLockedMemoryLimitIsNamedWithTheRemedy) {
  Peers peers;
  Traffic left(peers.left, {.registered = true}), right(peers.right);
  right.send({100'000});
  left.expect({100'000});
  right.step();
  tutti_net_message_t offer;
  repeat_until("the offer", [&] { return done(net->probe(peers.left.get(), &offer)); });
  rlimit before{};
  getrlimit(RLIMIT_MEMLOCK, &before);
  const rlimit low{64 << 10, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &low), 0);
  ASSERT_EQ(seteuid(65534), 0);  // The limit does not bind root.
  expect_failure({"rxe0:1", "100000 bytes", "64 KiB", "ulimit -l unlimited"}, [&] { left.step(); });
  expect_failure({"64 KiB", "ulimit -l unlimited"},
                 [&] { const Connection connection(peers.left_endpoint, true, ""); });
  ASSERT_EQ(seteuid(0), 0);
  setrlimit(RLIMIT_MEMLOCK, &before);
}

TEST(Verbs, ALostPeerIsNamedWithTheAdaptersAndTheCause) {
  Peers peers(Settings{{"TUTTI_IB_TIMEOUT", "14"}, {"TUTTI_IB_RETRY_COUNT", "3"}});
  Traffic left(peers.left);
  // The offer arrives, so that nothing is in flight when the peer goes.
  left.send({100'000});
  left.step();
  tutti_net_message_t offer;
  repeat_until("the offer", [&] { return done(net->probe(peers.right.get(), &offer)); });
  usleep(100'000);
  peers.right.disconnect(false);
  expect_failure({"rank 0 (test)", "from rxe0:1 to its rxe1:1", "The peer has died", "TUTTI_CROSS_NIC=0"},
                 [&] { repeat_until("the failure", [&] { return left.step() && false; }); });
}

TEST(Verbs, APortThatStaysDownIsNamedAsTheCauseAndIsThenPassedOver) {
  Peers peers({}, Settings{{"TUTTI_IB_TIMEOUT", "14"}, {"TUTTI_IB_RETRY_COUNT", "3"}});
  Traffic right(peers.right);
  ASSERT_EQ(std::system("test -e /sys/class/infiniband/rxe1 && ip link set veth1 down"), 0);
  right.send({100'000});
  expect_failure({"rank 1 (test)", "rxe1:1 has gone down"},
                 [&] { repeat_until("the failure", [&] { return right.step() && false; }); });
  expect_failure({"rxe1:1: it is down"}, [] { const Endpoint endpoint(Settings{{"TUTTI_IB_HCA", "rxe1"}}); });
  EXPECT_EQ(std::system("ip link set veth1 up"), 0);
}

}  // namespace
}  // namespace tutti::net_test
