// What the socket plugin promises beyond net.h. All traffic goes to listeners that these tests open on 127.0.0.1.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "socket/support.h"
#include "socket/wire.h"
#include "traffic.h"

namespace tutti::net_test {
namespace {

using tcp::Descriptor;
constexpr char loopback_ip[] = "127.0.0.1";

sockaddr_in loopback(uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; }

tcp::Handle decode(const Handle& bytes) {
  tcp::Handle handle;
  std::memcpy(&handle, bytes.data(), sizeof handle);
  return handle;
}

// Calls the connection's listener from outside the plugin.
Descriptor call(const Connection& accepting, const void* greeting = nullptr, size_t bytes = 0) {
  Descriptor caller(socket(AF_INET, SOCK_STREAM, 0));
  const sockaddr_in address = loopback(decode(accepting.handle()).addresses[0].port);
  EXPECT_EQ(connect(caller.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  EXPECT_EQ(send(caller.get(), bytes ? greeting : "", bytes, MSG_NOSIGNAL), static_cast<ssize_t>(bytes));
  return caller;
}

bool was_dropped(const Descriptor& caller) {
  char byte;
  const ssize_t got = recv(caller.get(), &byte, 1, MSG_DONTWAIT);
  return got == 0 || (got < 0 && errno != EAGAIN);
}

void expect_failure(const std::vector<std::string>& words, const std::function<void()>& action,
                    tutti_net_status_t status = TUTTI_NET_ERROR) {
  try {
    action();
    ADD_FAILURE() << "No failure that mentions " << words[0];
  } catch (const PluginFailure& failure) {
    EXPECT_EQ(failure.status, status);
    for (const std::string& word : words) EXPECT_TRUE(std::strstr(failure.what(), word.c_str())) << failure.what();
  }
}

void expect_working(Connection& connecting, Connection& accepting) {
  join(connecting, accepting);
  Traffic left(connecting), right(accepting);
  exchange(left, right, {3, 1 << 20});
}

class Socket : public testing::Test {
 protected:
  static void SetUpTestSuite() { load_plugin(SOCKET_PLUGIN_PATH); }

  Endpoint left_{{{"TUTTI_SOCKET_STREAMS", "1"}}}, right_{{{"TUTTI_SOCKET_STREAMS", "1"}}};
  Connection connecting_{left_, true, loopback_ip}, accepting_{right_, false, loopback_ip};
};

TEST_F(Socket, RejectsBadSettingsByName) {
  for (const char* value : {"", "9-3", "0-10", "1-70000", "5000-", "a-b"}) {
    expect_failure({"TUTTI_PORT_RANGE"}, [&] { Endpoint endpoint(Settings{{"TUTTI_PORT_RANGE", value}}); });
  }
  for (const char* value : {"", "17", "-1", "2x"}) {
    expect_failure({"TUTTI_SOCKET_STREAMS"}, [&] { Endpoint endpoint(Settings{{"TUTTI_SOCKET_STREAMS", value}}); });
  }
  expect_failure({"node1", "numeric"}, [&] { Connection connection(left_, false, "node1"); });
}

TEST_F(Socket, SharesOnePortOfTheRangeAndSaysWhenItIsFull) {
  uint16_t port = 0;
  {
    Endpoint scout;
    port = decode(Connection(scout, false, loopback_ip).handle()).addresses[0].port;
  }
  const std::string range = std::to_string(port) + "-" + std::to_string(port);
  const Settings settings{{"TUTTI_PORT_RANGE", range}};
  // The second job finds the port in TIME_WAIT.
  for (int job = 0; job < 2; ++job) {
    Endpoint owner(settings), late(settings);
    Connection connecting(late, true, loopback_ip), first(owner, false, loopback_ip), second(owner, false, loopback_ip);
    EXPECT_EQ(decode(first.handle()).addresses[0].port, port);
    EXPECT_EQ(decode(second.handle()).addresses[0].port, port);
    expect_working(connecting, second);
    expect_failure({"TUTTI_PORT_RANGE=" + range, "rank 1", loopback_ip},
                   [&] { Connection connection(late, false, loopback_ip); });
  }
}

TEST_F(Socket, AgreesOnTheNumberOfStreams) {
  Endpoint two(Settings{{"TUTTI_SOCKET_STREAMS", "2"}}), many(Settings{{"TUTTI_SOCKET_STREAMS", "16"}});
  for (const auto& [from, to] : {std::pair{&two, &many}, {&many, &two}, {&many, &many}}) {
    Connection connecting(*from, true, loopback_ip), accepting(*to, false, loopback_ip);
    expect_working(connecting, accepting);
  }
}

TEST_F(Socket, NamesPeerInterfaceAndSettingsWhenTheCallIsRefused) {
  // Bound but not listening: the port is ours, and refuses.
  const Descriptor closed(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = loopback(0);
  socklen_t size = sizeof address;
  ASSERT_EQ(bind(closed.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(getsockname(closed.get(), reinterpret_cast<sockaddr*>(&address), &size), 0);
  const uint16_t port = ntohs(address.sin_port);
  Handle handle = accepting_.handle();
  std::memcpy(handle.data() + offsetof(tcp::Handle, addresses) + offsetof(tcp::OfferedAddress, port), &port,
              sizeof port);
  expect_failure({"rank 0", "127.0.0.1:" + std::to_string(port), "interface lo", "refused", "TUTTI_SOCKET_IFNAME",
                  "TUTTI_PORT_RANGE"},
                 [&] { repeat_until("a refusal", [&] { return connecting_.join(handle); }); });
}

TEST_F(Socket, RejectsAHandleOfAnotherPlugin) {
  expect_failure({"same plugin"}, [&] { connecting_.join(Handle(sizeof(tcp::Handle), 'x')); });
  expect_failure({"same plugin"}, [&] { accepting_.join(Handle(3)); });
}

TEST_F(Socket, DropsCallersWithoutTheToken) {
  const tcp::Hello wrong_token{tcp::magic_number, {}},
      wrong_version{tcp::magic_number + 1, decode(accepting_.handle()).token};
  const std::string garbled(500, '?');
  const Descriptor strangers[] = {call(accepting_, &wrong_token, sizeof wrong_token),
                                  call(accepting_, &wrong_version, sizeof wrong_version),
                                  call(accepting_, garbled.data(), garbled.size())};
  for (const Descriptor& stranger : strangers) {
    repeat_until("a stranger to be dropped", [&] {
      EXPECT_FALSE(accepting_.join(connecting_.handle()));
      return was_dropped(stranger);
    });
  }
  expect_working(connecting_, accepting_);
}

TEST_F(Socket, KeepsFewSilentOrSlowCallersAndOnlyWhileItExpectsAPeer) {
  std::vector<Descriptor> strangers;
  for (size_t i = 0; i < 100; ++i) strangers.push_back(call(accepting_, "slow", i % 2 * 4));
  repeat_until("most strangers to be dropped", [&] {
    EXPECT_FALSE(accepting_.join(connecting_.handle()));
    return std::count_if(strangers.begin(), strangers.end(), was_dropped) >= 60;
  });
  expect_working(connecting_, accepting_);
  repeat_until("the rest to be dropped", [&] { return std::all_of(strangers.begin(), strangers.end(), was_dropped); });
}

TEST_F(Socket, RejectsFramesWithBadLengths) {
  constexpr uint32_t too_long = 0xFFFF'FFF0;
  for (const tcp::Frame& frame : {tcp::Frame{{}, 8, 0}, tcp::Frame{{}, too_long, too_long ^ tcp::magic_number}}) {
    Connection accepting(right_, false, loopback_ip);
    const tcp::Hello hello{tcp::magic_number, decode(accepting.handle()).token};
    const tcp::Choice choice{.stream = 0, .streams = 1, .rails = 1};
    const Descriptor peer = call(accepting, &hello, sizeof hello);
    ASSERT_GT(send(peer.get(), &choice, sizeof choice, MSG_NOSIGNAL), 0);
    repeat_until("accept", [&] { return accepting.join(connecting_.handle()); });
    ASSERT_GT(send(peer.get(), &frame, sizeof frame, MSG_NOSIGNAL), 0);
    tutti_net_message_t message;
    expect_failure({"damaged", "rank 1"},
                   [&] { repeat_until("probe", [&] { return done(net->probe(accepting.get(), &message)); }); });
  }
}

TEST_F(Socket, DrainsWithoutThePeerWhoseSendsThenFailButLoseNoInput) {
  join(connecting_, accepting_);
  Traffic left(connecting_), right(accepting_);
  const std::vector<size_t> sizes{10, 0, 30'000, 7};
  left.send(sizes);
  repeat_until("the sends", [&] { return !left.step() && left.idle(); });
  repeat_until("the drain", [&] { return connecting_.disconnect(true); });

  // The first send draws a reset, and the later ones meet it.
  const char header[TUTTI_NET_HEADER_BYTES] = {};
  tutti_net_request_t* request = nullptr;
  repeat_until("a send that is refused",
               [&] { return !done(net->isend(accepting_.get(), header, nullptr, 0, nullptr, &request)); });
  right.expect(sizes);
  repeat_until("the messages", [&] { return right.step() && right.idle(); });
  expect_failure(
      {"rank 1", "closed"}, [&] { right.step(); }, TUTTI_NET_CLOSED);
}

TEST_F(Socket, WakesASleeperWhenThePeerCloses) {
  join(connecting_, accepting_);
  pollfd wake{};
  ASSERT_EQ(net->arm(accepting_.get(), &wake.fd, &wake.events), TUTTI_NET_OK);
  ASSERT_TRUE(connecting_.disconnect(false));
  EXPECT_EQ(poll(&wake, 1, 10'000), 1);
  tutti_net_message_t message;
  EXPECT_EQ(net->probe(accepting_.get(), &message), TUTTI_NET_CLOSED);
}

}  // namespace
}  // namespace tutti::net_test
