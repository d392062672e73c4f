// Which ports two handles pair.
#include <arpa/inet.h>
#include <gtest/gtest.h>

#include "ib/handle.h"

namespace tutti::ib {
namespace {

using Addresses = std::vector<PortAddress>;

PortAddress infiniband(uint32_t rail, const char* gid = "fe80::1") {
  PortAddress port{.rail = rail, .fabric = Fabric::infiniband, .subnet_bits = 64};
  inet_pton(AF_INET6, gid, port.gid.raw);
  return port;
}

PortAddress roce(uint32_t rail, const std::string& address, int mask_bits = 24) {
  PortAddress port{.rail = rail, .fabric = Fabric::roce_v2_ipv4, .is_routable = 1};
  port.subnet_bits = 96 + mask_bits;
  inet_pton(AF_INET6, ("::ffff:" + address).c_str(), port.gid.raw);
  return port;
}

// "connecting side's rail-accepting side's rail " for each pair, or "none". Both sides must find the same.
std::string paired(const Addresses& connecting, const Addresses& accepting, Crossing crossing = Crossing::if_needed) {
  const auto handle_of = [&](const Addresses& ports) {
    Handle handle{.port_count = static_cast<uint32_t>(ports.size()), .crossing = crossing};
    std::copy(ports.begin(), ports.end(), handle.ports);
    return handle;
  };
  const auto as_seen_by = [&](bool connects) -> std::string {
    try {
      std::string text;
      for (const PortPair pair : pair_ports(handle_of(connects ? connecting : accepting),
                                            handle_of(connects ? accepting : connecting), connects)) {
        text += std::to_string(connecting[connects ? pair.own : pair.peer].rail) + "-" +
                std::to_string(accepting[connects ? pair.peer : pair.own].rail) + " ";
      }
      return text;
    } catch (const Failure&) {
      return "none";
    }
  };
  EXPECT_EQ(as_seen_by(true), as_seen_by(false));
  return as_seen_by(true);
}

TEST(Pairing, NeverJoinsInfinibandWithEthernet) {
  EXPECT_EQ(paired({infiniband(0), roce(1, "192.0.2.1")}, {roce(0, "192.0.2.2")}), "1-0 ");
  EXPECT_EQ(paired({infiniband(0)}, {roce(0, "192.0.2.2")}, Crossing::freely), "none");
}

TEST(Pairing, KeepsToTheRailUnlessToldOtherwise) {
  const Addresses two{infiniband(2), infiniband(3)}, all{infiniband(0), infiniband(3), infiniband(1), infiniband(2)};
  EXPECT_EQ(paired(two, all), "2-2 3-3 ");
  EXPECT_EQ(paired(two, all, Crossing::never), "2-2 3-3 ");
  EXPECT_EQ(paired(two, all, Crossing::freely), "2-0 3-3 ");
  EXPECT_EQ(paired(two, {infiniband(0)}), "2-0 ");
  EXPECT_EQ(paired(two, {infiniband(0)}, Crossing::never), "none");
}

TEST(Pairing, FollowsSubnetsBeforePlaces) {
  const Addresses here{roce(0, "192.0.2.1", 25), roce(1, "192.0.2.129", 25)};
  const Addresses swapped{roce(0, "192.0.2.130", 25), roce(1, "192.0.2.2", 25)};
  for (const Crossing crossing : {Crossing::never, Crossing::freely, Crossing::if_needed}) {
    EXPECT_EQ(paired(here, swapped, crossing), "0-1 1-0 ");
    EXPECT_EQ(paired(here, {swapped[1], roce(2, "198.51.100.1")}, crossing), "0-1 ");
  }
}

TEST(Pairing, TakesALastResortOnlyWhereNothingElsePairs) {
  const auto last_resort = [](PortAddress port) {
    port.standing = Standing::last_resort;
    return port;
  };
  const Addresses degraded{infiniband(1), last_resort(infiniband(0))};
  EXPECT_EQ(paired({infiniband(0)}, degraded), "0-1 ");
  EXPECT_EQ(paired({infiniband(0)}, degraded, Crossing::never), "0-0 ");
  EXPECT_EQ(paired({infiniband(0)}, {roce(1, "192.0.2.2"), last_resort(infiniband(0))}), "0-0 ");
  EXPECT_EQ(paired({roce(0, "192.0.2.1")}, {roce(1, "198.51.100.2"), last_resort(roce(0, "192.0.2.2"))}), "0-0 ");
}

TEST(Pairing, LeavesAnAvoidedPortForASpareOnAnotherRail) {
  const auto with = [](Standing standing, PortAddress port) {
    port.standing = standing;
    return port;
  };
  const Addresses whole{infiniband(0), with(Standing::spare, infiniband(1))};
  const Addresses broken{with(Standing::avoided, infiniband(0)), infiniband(1)};
  EXPECT_EQ(paired(whole, {infiniband(0), infiniband(1)}), "0-0 ");
  EXPECT_EQ(paired(whole, broken), "1-1 ");
  EXPECT_EQ(paired(broken, whole), "1-1 ");
  EXPECT_EQ(paired({infiniband(0)}, {broken[0]}), "0-0 ");
}

TEST(Pairing, AssumesARouterOnEthernetButNotOnInfiniband) {
  EXPECT_EQ(paired({roce(1, "192.0.2.0", 31)}, {roce(0, "192.0.2.2", 31), roce(1, "192.0.2.4", 31)}), "1-1 ");
  EXPECT_EQ(paired({infiniband(0)}, {infiniband(0, "fec0::1")}), "none");
  EXPECT_EQ(paired({infiniband(0)}, {infiniband(0, "fec0::1")}, Crossing::freely), "0-0 ");
}

}  // namespace
}  // namespace tutti::ib
