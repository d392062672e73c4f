// Which addresses of two hosts the socket plugin tries as rails.
#include "socket/pairing.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>

namespace tutti::tcp {
namespace {

struct Entry {
  uint16_t interface;
  std::string ip;
};

Handle handle_with(const std::vector<Entry>& entries) {
  Handle handle{};
  for (const auto& [interface, ip] : entries) {
    const bool is_ipv6 = ip.find(':') != std::string::npos;
    OfferedAddress& address = handle.addresses[handle.address_count++];
    address = {.ip_version = 4, .prefix_bits = 22, .interface = interface};
    if (is_ipv6) address = {.ip_version = 6, .prefix_bits = 64, .interface = interface};
    inet_pton(is_ipv6 ? AF_INET6 : AF_INET, ip.c_str(), address.ip.data());
  }
  return handle;
}

// "own place-peer's place " for each pair, with ? where the routing table decides.
std::string paired(const std::vector<Entry>& own, const std::vector<Entry>& peer) {
  std::string text;
  for (const AddressPair& pair : pair_addresses(handle_with(own), handle_with(peer))) {
    text += (pair.own ? std::to_string(*pair.own) : "?") + "-" + std::to_string(pair.peer) + " ";
  }
  return text;
}

TEST(SocketPairing, GoesBySubnetWhateverTheOrder) {
  EXPECT_EQ(paired({{0, "192.0.2.1"}, {1, "198.51.100.1"}}, {{0, "198.51.103.2"}, {1, "192.0.2.2"}}), "1-0 0-1 ");
  EXPECT_EQ(paired({{0, "198.51.100.1"}}, {{0, "198.51.104.2"}}), "?-0 ");
}

TEST(SocketPairing, GivesNoPartnerToAnAddressThatBothHostsHave) {
  EXPECT_EQ(paired({{0, "172.17.0.1"}, {1, "192.0.2.1"}}, {{0, "172.17.0.1"}, {1, "192.0.2.2"}}), "?-0 1-1 ");
}

TEST(SocketPairing, UsesEachInterfaceOfOneSubnetAndSharesOneOnlyIfItMust) {
  const std::vector<Entry> two{{0, "192.0.2.1"}, {1, "192.0.2.11"}};
  EXPECT_EQ(paired(two, {{0, "192.0.2.2"}, {1, "192.0.2.12"}}), "0-0 1-1 ");
  EXPECT_EQ(paired(two, {{0, "192.0.2.2"}}), "0-0 1-0 ");
  EXPECT_EQ(paired({{0, "192.0.2.2"}}, two), "0-0 0-1 ");
}

TEST(SocketPairing, MakesOneRailOfAnInterfaceWithSeveralAddresses) {
  EXPECT_EQ(paired({{0, "192.0.2.1"}, {0, "2001:db8::1"}}, {{0, "192.0.2.2"}, {0, "2001:db8::2"}}), "0-0 ?-1 ");
}

}  // namespace
}  // namespace tutti::tcp
