// What the ib plugin asks of each adapter, and how it takes faults that Soft-RoCE never has. The functions here stand
// between the plugin and libibverbs. It runs in the Soft-RoCE machine.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <map>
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
int reads_before_event = 0;
std::string event_adapter;  // Empty: any.
bool owes_acknowledgement = false;
// So many of the next datagram queue pairs drop all that arrives.
int deaf_greeters = 0;
std::vector<std::pair<ibv_qp*, uint32_t>> deafened;  // Each with its true key.

// Makes an adapter look like hardware, which takes dma-bufs unless it is for management.
struct Disguise {
  std::string rate;
  bool is_for_management = false;
};
std::map<std::string, Disguise> disguises;
const std::filesystem::path& disguise_folder() {
  static const std::filesystem::path folder = testing::TempDir() + "adapters" + std::to_string(getpid());
  return folder;
}
bool is_for_management(const ibv_context* context) {
  const auto found = disguises.find(context->device->name);
  return found != disguises.end() && found->second.is_for_management;
}
// For each registration of about a payload's size, the adapter and whether its ordering is relaxed.
std::multiset<std::string> registrations;

}  // namespace

EXPORTED ibv_device** ibv_get_device_list(int* count) {
  ibv_device** list = REAL(ibv_get_device_list)(count);
  for (ibv_device** device = list; list && *device; ++device) {
    const std::string name = (*device)->name;
    const auto folder = (disguises.empty() ? "/sys/class/infiniband" : disguise_folder()) / name;
    std::snprintf((*device)->ibdev_path, sizeof(*device)->ibdev_path, "%s", folder.c_str());
    if (disguises.empty()) continue;
    std::filesystem::create_directories(folder / "device");
    std::filesystem::create_directories(folder / "ports/1");
    std::ofstream(folder / "ports/1/rate") << disguises.at(name).rate;
  }
  return list;
}

EXPORTED int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  const int error = REAL(ibv_query_device)(context, attributes);
  attributes->vendor_part_id += is_for_management(context);
  return error;
}

EXPORTED ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, uint64_t, size_t bytes, uint64_t address, int file, int access) {
  if (file >= 0 && !is_for_management(domain->context)) {
    return ibv_reg_mr_iova2(domain, reinterpret_cast<void*>(address), bytes, address, access);
  }
  errno = file < 0 ? EBADF : EFAULT;
  return nullptr;
}

EXPORTED int ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* attributes, int fields) {
  if ((fields & IBV_QP_QKEY) != 0 && deaf_greeters > 0) {
    --deaf_greeters;
    deafened.emplace_back(pair, attributes->qkey++);
  }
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
  const bool is_addressed = event_adapter.empty() || event_adapter == context->device->name;
  if (!pending_event || !is_addressed || reads_before_event-- > 0) return REAL(ibv_get_async_event)(context, event);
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
    timeouts_left = reads_before_event = deaf_greeters = 0;
    pending_event.reset();
    event_adapter.clear();
    deafened.clear();
    disguises.clear();
    registrations.clear();
  }
  void TearDown() override { std::filesystem::remove_all(disguise_folder()); }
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

int device_of_rxe1() { return Endpoint().properties().name == std::string("rxe1:1") ? 0 : 1; }

// Rails are never crossed, and the GPU's own adapter is rxe1.
void register_beside(const Disguise& other) {
  disguises = {{"rxe0", other}, {"rxe1", {"400 Gb/sec"}}};
  const Endpoint endpoint(Settings{{"TUTTI_CROSS_NIC", "0"}});
  const Buffer buffer(payload_bytes);
  const int device = device_of_rxe1();
  tutti_net_memory_t* memory = nullptr;
  done(net->register_for_gpu(endpoint.get(), &device, 1, buffer.data(), buffer.size(), TUTTI_NET_MEMORY_DMABUF, 0, 0,
                             &memory));
  net->deregister_memory(endpoint.get(), memory);
}

TEST_F(Adapters, AManagementAdapterThatRefusesGpuMemoryIsNeverAsked) {
  register_beside({"25 Gb/sec", /*is_for_management=*/true});
  EXPECT_THAT(registrations, ElementsAre("rxe1 relaxed"));
}

TEST_F(Adapters, ARailWithADegradedLinkTakesGpuMemory) {
  register_beside({"200 Gb/sec"});
  EXPECT_THAT(registrations, ElementsAre("rxe0 relaxed", "rxe1 relaxed"));
}

// The connecting side's only port is rxe0, and the accepting side's nearest is rxe1.
void send_from_rxe0(const std::function<void()>& before_listening) {
  Endpoint left_endpoint(Settings{{"TUTTI_IB_HCA", "rxe0"}});
  Endpoint right_endpoint({}, device_of_rxe1());
  Connection left(left_endpoint, true, "");
  before_listening();
  Connection right(right_endpoint, false, "");
  join(left, right);
  Traffic sender(left, {.registered = true}), receiver(right, {.registered = true});
  sender.send({payload_bytes});
  receiver.expect({payload_bytes});
  complete(sender, receiver);
}

TEST_F(Adapters, TheAcceptingSideDoesNotFollowOntoAPortThatIsDownOrHasFailed) {
  event_adapter = "rxe0";
  for (const ibv_event_type type : {IBV_EVENT_PORT_ERR, IBV_EVENT_DEVICE_FATAL}) {
    registrations.clear();
    send_from_rxe0([&] { pending_event = {.element = {.port_num = 1}, .event_type = type}; });
    EXPECT_THAT(registrations, ElementsAre("rxe0 relaxed", "rxe1 relaxed"));
  }
}

TEST_F(Adapters, TheAcceptingSideOffersASlowerPortButPrefersItsNearest) {
  disguises = {{"rxe0", {"200 Gb/sec"}}, {"rxe1", {"400 Gb/sec"}}};
  send_from_rxe0([] {});
  EXPECT_THAT(registrations, ElementsAre("rxe0 relaxed", "rxe1 relaxed"));
  Endpoint endpoint({}, device_of_rxe1());
  const Connection accepting(endpoint, false, "");
  EXPECT_THAT(std::string(accepting.handle().begin(), accepting.handle().end()), HasSubstr("rxe0:1"));
}

// A side that joined would send, and its retries could run out before the peer's.
TEST_F(Adapters, ASideWaitsWhileItsPeerResolvesTheAddress) {
  Peers peers;
  last_connected = nullptr;
  repeat_until("the right lane", [&] { return peers.right.join(peers.left.handle()) || last_connected != nullptr; });
  stalls_connecting = true;
  peers.left.join(peers.right.handle());
  bool has_joined = false;
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(2500);
  for (; std::chrono::steady_clock::now() < end; usleep(10'000)) has_joined = peers.right.join(peers.left.handle());
  stalls_connecting = false;
  EXPECT_FALSE(has_joined);
  join(peers.left, peers.right);
}

// In this and the next, giving up on the greeting would take longer than join waits.
TEST_F(Adapters, ASideThatHearsNoGreetingJoinsOnItsPeersAnswer) {
  deaf_greeters = 1;
  Peers peers;
  join(peers.left, peers.right);
  peers.send_payload();
}

TEST_F(Adapters, GreetingsAreRepeatedUntilOneArrives) {
  deaf_greeters = 2;
  Peers peers(Settings{{"TUTTI_CROSS_NIC", "1"}});
  for (int i = 0; i < 50; ++i, usleep(10'000)) {
    ASSERT_FALSE(peers.left.join(peers.right.handle()) || peers.right.join(peers.left.handle()));
  }
  ibv_qp_attr mended{.qp_state = IBV_QPS_RTS, .qkey = deafened.at(0).second};
  ASSERT_EQ(ibv_modify_qp(deafened[0].first, &mended, IBV_QP_STATE | IBV_QP_QKEY), 0);
  join(peers.left, peers.right);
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

TEST_F(Adapters, AnEventThatFollowsTheFlushedRequestsIsStillReported) {
  Peers peers;
  peers.join_right_first();
  ibv_qp_attr stopped{.qp_state = IBV_QPS_ERR};
  ASSERT_EQ(ibv_modify_qp(last_connected, &stopped, IBV_QP_STATE), 0);
  reads_before_event = 3;
  pending_event = {.element = {.qp = last_connected}, .event_type = IBV_EVENT_QP_ACCESS_ERR};
  EXPECT_THAT([&] { peers.await_left_failure(); }, ThrowsMessage<PluginFailure>(HasSubstr("access violation")));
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

// Both sides' nearest is rxe0. Only one side learns of each event.
class Failover : public Adapters {
 protected:
  void tell_left(ibv_event_type type, const char* adapter = "rxe0") {
    event_adapter = adapter;
    pending_event = {.element = {.port_num = 1}, .event_type = type};
  }
  void reconnect() {
    left_.emplace(left_endpoint_, true, "");
    right_.emplace(right_endpoint_, false, "");
    join(*left_, *right_);
    registrations.clear();
    Traffic sender(*left_, {.registered = true}), receiver(*right_, {.registered = true});
    sender.send({payload_bytes});
    receiver.expect({payload_bytes});
    complete(sender, receiver);
  }
  bool review_left() { return done(net->review(left_->get())); }

  Endpoint left_endpoint_{{}, 1 - device_of_rxe1()}, right_endpoint_{{}, 1 - device_of_rxe1()};
  std::optional<Connection> left_, right_;
};

TEST_F(Failover, APortThatGoesDownIsLeftForAnotherRail) {
  reconnect();
  EXPECT_THAT(registrations, ElementsAre("rxe0 relaxed", "rxe0 relaxed"));
  tell_left(IBV_EVENT_PORT_ERR);
  EXPECT_THAT([&] { review_left(); }, ThrowsMessage<PluginFailure>(HasSubstr("rxe0:1 has gone down")));
  reconnect();
  EXPECT_THAT(registrations, ElementsAre("rxe1 relaxed", "rxe1 relaxed"));
}

TEST_F(Failover, ARestingPortIsTakenWhenTheOtherGoesDown) {
  reconnect();
  tell_left(IBV_EVENT_PORT_ERR);
  EXPECT_THROW(review_left(), PluginFailure);
  tell_left(IBV_EVENT_PORT_ACTIVE);
  reconnect();
  tell_left(IBV_EVENT_PORT_ERR, "rxe1");
  reconnect();
  EXPECT_THAT(registrations, ElementsAre("rxe0 relaxed", "rxe0 relaxed"));
}

TEST_F(Failover, APortThatComesUpIsTakenBack) {
  tell_left(IBV_EVENT_PORT_ERR);
  reconnect();
  EXPECT_THAT(registrations, ElementsAre("rxe1 relaxed", "rxe1 relaxed"));
  EXPECT_FALSE(review_left());
  tell_left(IBV_EVENT_PORT_ACTIVE);
  EXPECT_THAT([&] { review_left(); }, ThrowsMessage<PluginFailure>(HasSubstr("rxe0:1 may work again")));
  reconnect();
  EXPECT_THAT(registrations, ElementsAre("rxe0 relaxed", "rxe0 relaxed"));
}

}  // namespace
}  // namespace tutti::net_test
