// What the ib plugin asks of each adapter, and how it takes faults that Soft-RoCE never has. The functions here stand
// between the plugin and libibverbs. It runs in the Soft-RoCE machine.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <atomic>
#include <optional>
#include <set>

#include "net/traffic.h"

#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(dlopen("libibverbs.so.1", RTLD_NOW), #name))
#define EXPORTED __attribute__((visibility("default")))

namespace {

constexpr size_t payload_bytes = 100'000;

std::atomic<int> timeouts_left = 0;
std::atomic<bool> stalls_connecting = false, has_stalled = false;
std::atomic<ibv_qp*> last_connected = nullptr;
std::optional<ibv_async_event> pending_event;
bool owes_acknowledgement = false;
// For each registration of about a payload's size, the adapter and whether its ordering is relaxed.
std::multiset<std::string> registrations;

}  // namespace

EXPORTED int ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* attributes, int fields) {
  if ((fields & IBV_QP_AV) != 0) {
    for (; stalls_connecting; usleep(1000)) has_stalled = true;
    if (timeouts_left.fetch_sub(1) > 0) return ETIMEDOUT;
    last_connected = pair;
  }
  return REAL(ibv_modify_qp)(pair, attributes, fields);
}

EXPORTED ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* data, size_t bytes, uint64_t address, unsigned access) {
  if (bytes / 1000 == payload_bytes / 1000) {
    registrations.insert(domain->context->device->name +
                         std::string((access & IBV_ACCESS_RELAXED_ORDERING) != 0 ? " relaxed" : " strict"));
  }
  return REAL(ibv_reg_mr_iova2)(domain, data, bytes, address, access);
}

EXPORTED int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  if (!pending_event) return REAL(ibv_get_async_event)(context, event);
  *event = *std::exchange(pending_event, std::nullopt);
  owes_acknowledgement = true;
  return 0;
}

EXPORTED void ibv_ack_async_event(ibv_async_event* event) {
  if (!std::exchange(owes_acknowledgement, false)) REAL(ibv_ack_async_event)(event);
}

namespace tutti::net_test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Adapters : public testing::Test {
 protected:
  Adapters() {
    load_plugin(IB_PLUGIN_PATH);
    timeouts_left = 0;
    registrations.clear();
  }
};

// The nearest adapters are on different rails.
struct Peers {
  explicit Peers(const Settings& settings = {}) : left_endpoint(settings, 0), right_endpoint(settings, 1) {}

  std::string adapter_of(const Endpoint& endpoint) const { return std::string(endpoint.properties().name, 4); }
  void send_payload() {
    Traffic sender(left, {.registered = true}), receiver(right, {.registered = true});
    sender.send({payload_bytes});
    receiver.expect({payload_bytes});
    complete(sender, receiver);
  }
  // Makes the left side's lane the last that was connected.
  void join_right_first() {
    last_connected = nullptr;
    repeat_until("the right lane", [&] { return right.join(left.handle()) || last_connected != nullptr; });
    join(left, right);
  }
  void await_left_failure() {
    tutti_net_message_t message;
    repeat_until("the failure", [&] { return done(net->probe(left.get(), &message)); });
  }

  Endpoint left_endpoint, right_endpoint;
  Connection left{left_endpoint, true, ""}, right{right_endpoint, false, ""};
};

TEST_F(Adapters, TheAcceptingSideFollowsOntoTheRailAndOnlyThatRegisters) {
  Peers peers;
  join(peers.left, peers.right);
  peers.send_payload();
  const std::string rail = peers.adapter_of(peers.left_endpoint) + " relaxed";
  EXPECT_THAT(registrations, ElementsAre(rail, rail));
}

TEST_F(Adapters, EachSideKeepsItsNearestWhereRailsMayBeCrossed) {
  Peers peers(Settings{{"TUTTI_CROSS_NIC", "1"}});
  join(peers.left, peers.right);
  peers.send_payload();
  EXPECT_THAT(registrations, ElementsAre("rxe0 relaxed", "rxe1 relaxed"));
}

TEST_F(Adapters, GpuMemoryIsRegisteredOnlyOnTheGpusOwn) {
  const Peers peers;
  const Buffer buffer(payload_bytes);
  const int device = 1;
  tutti_net_memory_t* memory = nullptr;
  done(net->register_for_gpu(peers.right_endpoint.get(), &device, 1, buffer.data(), buffer.size(),
                             TUTTI_NET_MEMORY_DEVICE, -1, 0, &memory));
  net->deregister_memory(peers.right_endpoint.get(), memory);
  EXPECT_THAT(registrations, ElementsAre(peers.adapter_of(peers.right_endpoint) + " relaxed"));
}

TEST_F(Adapters, ATimeoutWhileConnectingIsRetriedAndNeverBlocksTheCaller) {
  Peers peers;
  stalls_connecting = true;
  timeouts_left = 3;
  repeat_until("the stall", [&] { return !peers.left.join(peers.right.handle()) && has_stalled; });
  stalls_connecting = false;
  join(peers.left, peers.right);
  EXPECT_LT(timeouts_left, 0);
  peers.send_payload();
}

TEST_F(Adapters, ATimeoutThatLastsIsReportedWithTheRemedy) {
  Peers peers;
  timeouts_left = 1000;
  EXPECT_THAT([&] { repeat_until("the failure", [&] { return peers.left.join(peers.right.handle()); }); },
              ThrowsMessage<PluginFailure>(AllOf(HasSubstr("cannot reach"), HasSubstr("TUTTI_CROSS_NIC=0"))));
}

TEST_F(Adapters, AQueuePairsEventFailsItsConnectionAlone) {
  Peers others, peers;
  join(others.left, others.right);
  peers.join_right_first();
  pending_event = {.element = {.qp = last_connected}, .event_type = IBV_EVENT_QP_ACCESS_ERR};
  EXPECT_THAT([&] { peers.await_left_failure(); }, ThrowsMessage<PluginFailure>(HasSubstr("access violation")));
  others.send_payload();
}

TEST_F(Adapters, ACompletionQueuesEventIsReportedThoughNothingCompletes) {
  Peers peers;
  peers.join_right_first();
  pending_event = {.element = {.cq = last_connected.load()->send_cq}, .event_type = IBV_EVENT_CQ_ERR};
  EXPECT_THAT([&] { peers.await_left_failure(); }, ThrowsMessage<PluginFailure>(HasSubstr("CQ error")));
}

TEST_F(Adapters, APortThatComesBackLosesNoConnection) {
  Peers peers;
  join(peers.left, peers.right);
  pending_event = {.element = {.port_num = 1}, .event_type = IBV_EVENT_PORT_ERR};
  tutti_net_message_t message;
  repeat_until("the event", [&] { return !done(net->probe(peers.left.get(), &message)) && !pending_event; });
  peers.send_payload();
}

}  // namespace
}  // namespace tutti::net_test
