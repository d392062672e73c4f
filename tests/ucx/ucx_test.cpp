// What the ucx plugin promises beyond net.h. All traffic stays between endpoints of this process.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <poll.h>

#include <csignal>
#include <cstring>

#include "traffic.h"

namespace tutti::net_test {
namespace {

constexpr char loopback_ip[] = "127.0.0.1";

class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  Variable(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

struct Pair {
  Pair() { join(connecting, accepting); }
  Endpoint left, right;
  Connection connecting{left, true, loopback_ip}, accepting{right, false, loopback_ip};
};

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> handlers;
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

void expect_failure(const char* words, const std::function<void()>& action) {
  try {
    action();
    ADD_FAILURE() << "No failure that mentions " << words;
  } catch (const PluginFailure& failure) {
    EXPECT_TRUE(std::strstr(failure.what(), words)) << failure.what();
  }
}

class Ucx : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    // The death tests start this program afresh, so that UCX is not yet loaded.
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    for (const char* name : {"UCX_HANDLE_ERRORS", "UCX_DEBUG_SIGNO"}) unsetenv(name);
  }
  void SetUp() override { load_plugin(UCX_PLUGIN_PATH); }

  Variable devices_{"UCX_NET_DEVICES", "lo"}, transports_{"UCX_TLS", "tcp"};
};

[[noreturn]] void exit_with_whether_handlers_change() {
  if (dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD)) _exit(2);
  const auto before = signal_handlers();
  const Pair pair;
  _exit(signal_handlers() != before ? 1 : 0);
}

TEST_F(Ucx, LeavesSignalHandlersAlone) {
  EXPECT_EXIT(exit_with_whether_handlers_change(), testing::ExitedWithCode(0), "");
}

TEST_F(Ucx, LetsTheUserAskForTheHandlersOfUcx) {
  const Variable wish("UCX_HANDLE_ERRORS", "bt");
  EXPECT_EXIT(exit_with_whether_handlers_change(), testing::ExitedWithCode(1), "");
}

TEST_F(Ucx, LeavesNoVariablesBehind) {
  const Endpoint endpoint;
  for (const char* name : {"UCX_HANDLE_ERRORS", "UCX_DEBUG_SIGNO"}) EXPECT_EQ(std::getenv(name), nullptr);
}

TEST_F(Ucx, NamesTheVariablesWhenNoTransportIsLeft) {
  const Variable none("UCX_TLS", "nonesuch");
  expect_failure("UCX_TLS", [] { const Endpoint endpoint; });
}

TEST_F(Ucx, RefusesSchemesUnderWhichAPeerWrites) {
  for (const char* name : {"put_zcopy", "auto"}) {
    const Variable scheme("UCX_RNDV_SCHEME", name);
    expect_failure("Unset it, or set it to get_zcopy", [] { const Endpoint endpoint; });
  }
  const Variable scheme("UCX_RNDV_SCHEME", "get_zcopy");
  const Pair pair;
}

TEST_F(Ucx, NamesAPeerWithNoTransportInCommon) {
  Endpoint left;
  const Variable other("UCX_TLS", "sm");
  Endpoint right;
  Connection connecting(left, true, loopback_ip), accepting(right, false, loopback_ip);
  expect_failure("reach rank 0", [&] { connecting.join(accepting.handle()); });
}

TEST_F(Ucx, RejectsAHandleOfAnotherPlugin) {
  Endpoint endpoint;
  Connection connection(endpoint, true, loopback_ip);
  Handle cut = connection.handle();
  cut.pop_back();
  for (const Handle& handle : {Handle(3), Handle(100, 'x'), cut}) {
    expect_failure("same plugin", [&] { connection.join(handle); });
  }
}

TEST_F(Ucx, RefusesDmaBuffers) {
  const Endpoint endpoint;
  char byte = 0;
  tutti_net_memory_t* memory = nullptr;
  expect_failure("dma-buf", [&] {
    done(net->register_memory(endpoint.get(), &byte, 1, TUTTI_NET_MEMORY_DMABUF, -1, 0, &memory));
  });
}

TEST_F(Ucx, HonoursTheRendezvousThreshold) {
  const Variable threshold("UCX_RNDV_THRESH", "2k");
  for (const size_t bytes : {2047, 2048}) {
    Pair pair;
    Traffic left(pair.connecting), right(pair.accepting);
    left.send({bytes});
    tutti_net_message_t message{};
    repeat_until("the message", [&] { return !left.step() && done(net->probe(pair.accepting.get(), &message)); });
    EXPECT_EQ(message.data != nullptr, bytes < 2048);
    right.expect({bytes});
    complete(left, right);
  }
}

TEST_F(Ucx, DeliversFinishedSendsWithoutFurtherCalls) {
  const Variable send_buffer("UCX_TCP_SNDBUF", "64k"), receive_buffer("UCX_TCP_RCVBUF", "64k");
  Pair pair;
  Traffic left(pair.connecting), right(pair.accepting);
  for (int i = 0; i < 1000; ++i) {
    left.send({7000});
    while (left.step()) continue;
    if (!left.sends_finished()) break;
    right.expect({7000});
  }
  ASSERT_FALSE(right.idle());
  repeat_until("the finished sends", [&] { return right.step() && right.idle(); });
}

TEST_F(Ucx, DrainsWithoutThePeerWhichLosesNoInput) {
  for (const char* transport : {"tcp", "sm"}) {
    const Variable transports("UCX_TLS", transport);
    Pair pair;
    Traffic left(pair.connecting), right(pair.accepting);
    const std::vector<size_t> sizes{10, 0, 15'000, 7};
    left.send(sizes);
    repeat_until("the sends", [&] { return !left.step() && left.idle(); });
    repeat_until("the drain", [&] { return pair.connecting.disconnect(true); });
    right.expect(sizes);
    expect_failure("rank 1 (test) closed", [&] { repeat_until("CLOSED", [&] { return right.step() && false; }); });
    EXPECT_TRUE(right.idle());
  }
}

TEST_F(Ucx, WakesASleeperWhoseMessageAnotherConnectionPolled) {
  Pair pair;
  Connection other_left(pair.left, true, loopback_ip), other_right(pair.right, false, loopback_ip);
  join(other_left, other_right);
  pollfd wake{};
  repeat_until("arm", [&] { return done(net->arm(pair.accepting.get(), &wake.fd, &wake.events)); });
  Traffic sender(pair.connecting), left(other_left), right(other_right);
  sender.send({8});
  sender.step();
  exchange(left, right, {8});
  pollfd other{};
  repeat_until("arm", [&] { return done(net->arm(other_right.get(), &other.fd, &other.events)); });
  EXPECT_EQ(poll(&wake, 1, 0), 1);
}

}  // namespace
}  // namespace tutti::net_test
