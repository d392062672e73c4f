// The choice of ports and GIDs, on described adapters. The functions here take the place of libibverbs' own.
#include <arpa/inet.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <map>

#include "ib/port.h"

#undef ibv_query_port

namespace {

struct Entry {
  const char* address;
  ibv_gid_type type = IBV_GID_TYPE_ROCE_V2;
};

struct Adapter {
  const char* name;
  std::map<uint32_t, Entry> gids;
  ibv_port_state state = IBV_PORT_ACTIVE;
  uint8_t link_layer = IBV_LINK_LAYER_ETHERNET;
  int open_error = 0;
  std::string folder;  // In sysfs.
};

std::vector<Adapter> adapters;
std::deque<ibv_device> devices;

const Adapter& adapter_of(const ibv_device* device) {
  return *std::find_if(adapters.begin(), adapters.end(),
                       [&](const Adapter& adapter) { return std::strcmp(adapter.name, device->name) == 0; });
}

}  // namespace

ibv_device** ibv_get_device_list(int* count) {
  devices.clear();
  auto** list = new ibv_device*[adapters.size() + 1]();
  *count = 0;
  for (const Adapter& adapter : adapters) {
    list[(*count)++] = &devices.emplace_back();
    std::snprintf(devices.back().name, sizeof devices.back().name, "%s", adapter.name);
    adapter.folder.copy(devices.back().ibdev_path, sizeof devices.back().ibdev_path - 1);
  }
  return list;
}
void ibv_free_device_list(ibv_device** list) { delete[] list; }
ibv_context* ibv_open_device(ibv_device* device) {
  errno = adapter_of(device).open_error;
  return errno ? nullptr : new ibv_context{.device = device, .async_fd = open("/dev/null", O_RDONLY)};
}
int ibv_close_device(ibv_context* context) {
  close(context->async_fd);
  delete context;
  return 0;
}
ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context}; }
int ibv_dealloc_pd(ibv_pd* domain) {
  delete domain;
  return 0;
}
int ibv_query_device(ibv_context*, ibv_device_attr* limits) {
  *limits = {.max_qp_wr = 4096, .max_cqe = 4096, .phys_port_cnt = 1};
  return 0;
}
int ibv_query_port(ibv_context* context, uint8_t, _compat_ibv_port_attr* out) {
  const Adapter& adapter = adapter_of(context->device);
  // Four lanes of HDR.
  *reinterpret_cast<ibv_port_attr*>(out) = {.state = adapter.state,
                                            .active_mtu = IBV_MTU_1024,
                                            .gid_tbl_len = 16,
                                            .max_msg_sz = 1 << 30,
                                            .active_width = 2,
                                            .active_speed = 64,
                                            .link_layer = adapter.link_layer};
  return 0;
}
// NOLINTNEXTLINE(bugprone-reserved-identifier)
int _ibv_query_gid_ex(ibv_context* context, uint32_t, uint32_t index, ibv_gid_entry* entry, uint32_t, size_t) {
  const auto& gids = adapter_of(context->device).gids;
  if (!gids.contains(index)) return index % 2 ? ENODATA : EINVAL;
  inet_pton(AF_INET6, gids.at(index).address, entry->gid.raw);
  entry->gid_type = gids.at(index).type;
  return 0;
}

namespace tutti::ib {
namespace {

constexpr ibv_gid_type v1 = IBV_GID_TYPE_ROCE_V1;
const std::map<uint32_t, Entry> link_local{{0, {"fe80::1", v1}}, {1, {"fe80::1"}}};
const std::map<uint32_t, Entry> routable{{0, {"::ffff:192.0.2.1"}}};

class DescribedPorts : public testing::Test {
 protected:
  // "name@GID index " for each port, or the failure.
  std::string choose(std::vector<Adapter> described) {
    adapters = std::move(described);
    const tutti_net_host_t host{
        this,
        [](void* self, tutti_net_log_level_t, const char* line) { static_cast<DescribedPorts*>(self)->log_ += line; },
        [](void* self, const char* name) { return static_cast<DescribedPorts*>(self)->settings_[name]; }};
    try {
      std::string chosen;
      rails_.clear();
      for (const auto& port : open_ports(host, Settings(host))) {
        EXPECT_EQ(port->properties().megabits_per_second, megabits_per_second_);
        rails_.push_back(port->rail());
        chosen += port->name() + "@" + std::to_string(port->gid().index) + " ";
      }
      return chosen;
    } catch (const Failure& failure) {
      return failure.what();
    }
  }

  std::map<std::string, const char*> settings_;
  std::string log_;
  uint64_t megabits_per_second_ = 200'000;
  std::vector<uint32_t> rails_;
};

bool has(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

TEST_F(DescribedPorts, EachGetsItsRoutableRoceV2GidAndLogsIt) {
  Adapter both{"both", link_local}, ipv6{"ipv6", link_local};
  both.gids.insert(
      {{2, {"::ffff:169.254.0.1"}}, {3, {"2001:db8::1"}}, {4, {"::ffff:192.0.2.1", v1}}, {5, {"::ffff:192.0.2.1"}}});
  ipv6.gids.insert({{2, {"2001:db8::2", v1}}, {3, {"2001:db8::2"}}});
  EXPECT_EQ(choose({both, ipv6}), "both:1@5 ipv6:1@3 ");
  EXPECT_TRUE(has(log_, "Using ipv6:1: RoCE v2 on IPv6, GID 3 (2001:db8::2)")) << log_;
  EXPECT_EQ(choose({{"bare", link_local}}), "bare:1@1 ");
  settings_["TUTTI_IB_GID_INDEX"] = "4";
  EXPECT_EQ(choose({both, ipv6}), "both:1@4 ");
}

TEST_F(DescribedPorts, TheOneUsableVirtualFunctionIsFound) {
  EXPECT_EQ(choose({{"vf0"}, {"vf1", {{7, {"::ffff:192.0.2.1"}}}}, {"vf2", link_local}, {"vf3"}}), "vf1:1@7 ");
  EXPECT_EQ(choose({{"vf0", {{0, {"::"}}}}, {"vf1"}, {"vf2"}, {"vf3", {{11, {"::ffff:192.0.2.2"}}}}}), "vf3:1@11 ");
}

TEST_F(DescribedPorts, ThoseThatAreDownOrClosedArePassedOverWithTheReason) {
  const Adapter down{"down", routable, IBV_PORT_DOWN}, closed{.name = "closed", .open_error = EACCES};
  const Adapter infiniband{"ib", link_local, IBV_PORT_ACTIVE, IBV_LINK_LAYER_INFINIBAND};
  EXPECT_EQ(choose({down, infiniband, closed, {"eth", routable}}), "ib:1@0 eth:1@0 ");
  const std::string reasons = choose({down, closed});
  EXPECT_TRUE(has(reasons, "down:1: it is down") && has(reasons, "/dev/infiniband")) << reasons;
  EXPECT_TRUE(has(choose({}), "no RDMA adapter"));
}

TEST_F(DescribedPorts, TheSettingSelectsThem) {
  const auto filtered = [&](const char* filter) {
    settings_["TUTTI_IB_HCA"] = filter;
    return choose({{"m1", routable}, {"m10", routable}, {"x", routable}});
  };
  EXPECT_EQ(filtered("m1"), "m1:1@0 m10:1@0 ");
  EXPECT_EQ(filtered("=m1:1,x:2"), "m1:1@0 ");
  EXPECT_EQ(filtered("^=m1"), "m10:1@0 x:1@0 ");
  EXPECT_TRUE(has(filtered("m1:one"), "a port in TUTTI_IB_HCA is \"one\""));
}

TEST_F(DescribedPorts, TheSettingNamesRailsAndPlanesAsNcclsDoes) {
  settings_["TUTTI_IB_HCA"] = "=a:1:1:0,b::0:1,c:-1:1,d:1:0:0,e:2:0";
  EXPECT_EQ(choose({{"a", routable}, {"b", routable}, {"c", routable}, {"d", routable}, {"e", routable}}),
            "a:1@0 b:1@0 c:1@0 d:1@0 ");
  EXPECT_EQ(rails_.at(0), rails_.at(2));
  EXPECT_NE(rails_.at(0), rails_.at(3));
  EXPECT_NE(rails_.at(1), rails_.at(3));
  settings_["TUTTI_IB_HCA"] = "a:1:left";
  EXPECT_TRUE(has(choose({{"a", routable}}), "a rail in TUTTI_IB_HCA is \"left\""));
}

TEST_F(DescribedPorts, AGidIndexThatIsMeantForEthernetLosesNoInfinibandPort) {
  settings_["TUTTI_IB_GID_INDEX"] = "3";
  const Adapter bare{"bare", {{0, {"fe80::1"}}, {3, {"fe80::"}}}, IBV_PORT_ACTIVE, IBV_LINK_LAYER_INFINIBAND};
  const Adapter aliased{"aliased", {{0, {"fe80::2"}}, {3, {"fe80::3"}}}, IBV_PORT_ACTIVE, IBV_LINK_LAYER_INFINIBAND};
  EXPECT_EQ(choose({bare, aliased, {"eth", routable}}), "bare:1@0 aliased:1@3 ");
}

TEST_F(DescribedPorts, AnXdrPortShowsItsRealSpeed) {
  const std::filesystem::path folder = testing::TempDir() + "xdr" + std::to_string(getpid());
  std::filesystem::create_directories(folder / "ports/1");
  std::ofstream(folder / "ports/1/rate") << "800 Gb/sec (4X XDR)\n";
  megabits_per_second_ = 800'000;
  EXPECT_EQ(choose({{.name = "xdr", .gids = routable, .folder = folder}}), "xdr:1@0 ");
  std::filesystem::remove_all(folder);
}

TEST_F(DescribedPorts, APortKeepsItsRailWhenOthersAreDownOrListedInAnotherOrder) {
  choose({{"a", routable}, {"b", routable}});
  const std::vector<uint32_t> both = rails_;
  ASSERT_NE(both.at(0), both.at(1));
  choose({{"b", routable}, {"a", routable, IBV_PORT_DOWN}});
  EXPECT_EQ(rails_, std::vector{both[1]});
}

TEST(Subnets, AreThoseOfTheHostsInterfaces) {
  Gid gid{.fabric = Fabric::roce_v2_ipv4, .is_routable = true};
  inet_pton(AF_INET6, "::ffff:127.0.0.1", gid.value.raw);
  EXPECT_EQ(gid.subnet_bits(), 96 + 8);
}

}  // namespace
}  // namespace tutti::ib
