// What the conformance suite cannot know about the NCCL adapter.
#include "net/plugin_host.h"
#include "runtime/exercise.h"
#include "runtime/job.h"
#include "strict_plugin.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;

net_test::Settings adapt(const std::string& suffix) {
  net_test::load_plugin(MODULE_FOLDER "/libtutti-nccl-adapter.so");
  return {{"TUTTI_NCCL_PLUGIN_FILE", TEST_PLUGINS "/libnccl-net-" + suffix + ".so"}};
}

Job job_on(const std::string& suffix, int size) {
  return {size, {"TUTTI_SHM=0", "TUTTI_PLUGIN_PATH=" TEST_PLUGINS, "TUTTI_NET_PLUGIN=" + suffix}};
}

TEST(NcclAdapter, ReadsThePropertiesOfEveryVersion) {
  for (int version = 8; version <= 12; ++version) {
    SCOPED_TRACE(version);
    const net_test::Endpoint endpoint(adapt("v" + std::to_string(version)));
    EXPECT_EQ(net_test::net->device_count(endpoint.get()), 1) << "The other needs NCCL's kernels.";
    const tutti_net_properties_t device = endpoint.properties();
    EXPECT_STREQ(device.name, "plain");
    EXPECT_STREQ(device.pci_path, "/sys/devices/strict");
    EXPECT_EQ(device.megabits_per_second, 12345U);
    EXPECT_EQ(device.latency_ns, 2500U);
    EXPECT_EQ(device.max_message_bytes, version == 8 ? 1U << 30 : 24U << 20);
  }
}

TEST(NcclAdapter, RefusesTheHandleOfAnotherPlugin) {
  net_test::Endpoint endpoint(adapt("v12"));
  net_test::Connection connection(endpoint, true, "127.0.0.1");
  for (const size_t bytes : {size_t{7}, connection.handle().size()}) {
    EXPECT_THAT([&] { connection.join(net_test::Handle(bytes)); },
                testing::ThrowsMessage<net_test::PluginFailure>(HasSubstr("Install the same plugins")));
  }
}

TEST(NcclAdapter, CarriesEveryCollective) {
  run(job_on("v11", 3), [](const Rank& self) {
    EXPECT_EQ(exercise_all(self.world, {0, 1, 261, 1025, 70001}), "");
    EXPECT_EQ(exercise({.count = 900001}, self.world), "");
    EXPECT_EQ(exercise({.count = 300007, .tutti_memory = true}, self.world), "");
  });
}

TEST(NcclAdapter, ReducesThroughCollNetWhatItSupports) {
  const net_test::StrictPlugin plugin("collnet-v11");
  const Job job{
      5, {"TUTTI_PLUGIN_PATH=" TEST_PLUGINS, "TUTTI_NET_PLUGIN=collnet-v11", "TUTTI_ALGO=in_network"}, {0, 0, 1, 2, 2}};
  run(job, [&](const Rank& self) {
    const auto uses_collnet = [&](const Exercise& call) {
      const long before = plugin.get(&StrictControl::reductions);
      self.meet();
      EXPECT_EQ(exercise(call, self.world), "");
      self.meet();
      return plugin.get(&StrictControl::reductions) > before;
    };
    for (const Kind kind : {Kind::all_reduce, Kind::reduce_scatter}) {
      EXPECT_TRUE(uses_collnet({.kind = kind, .count = 7, .type = TUTTI_FLOAT32}));
      EXPECT_TRUE(uses_collnet({.kind = kind, .count = 70001, .type = TUTTI_INT32, .op = TUTTI_MAX, .in_place = true}));
      EXPECT_TRUE(uses_collnet({.kind = kind, .count = 70001, .tutti_memory = true}));
      EXPECT_FALSE(uses_collnet({.kind = kind, .count = 1001, .type = TUTTI_INT16}));
      EXPECT_FALSE(uses_collnet({.kind = kind, .count = 1001, .type = TUTTI_UINT8, .op = TUTTI_PROD}));
    }
  });
}

TEST(NcclAdapter, DeliversWhatARankSentJustBeforeItFinalized) {
  run(job_on("v12", 2), [](const Rank& self) {
    std::vector<int32_t> values(5000, self.rank == 0 ? 42 : 0);
    if (self.rank == 0) {
      EXPECT_OK(tutti_send(values.data(), values.size(), TUTTI_INT32, 1, self.world, nullptr));
    } else {
      EXPECT_OK(tutti_recv(values.data(), values.size(), TUTTI_INT32, 0, self.world, nullptr));
      EXPECT_EQ(values, std::vector<int32_t>(5000, 42));
    }
  });
}

// The adapter and the ib plugin may take seconds to close one, in which the rank must still answer its peers.
TEST(HalfOpenConnection, IsClosedWithoutHoldingUpTheControlThread) {
  void* plugin = dlopen(TEST_PLUGINS "/libtutti-net-stuck.so", RTLD_NOW);
  const auto allow_disconnects = reinterpret_cast<void (*)(int)>(dlsym(plugin, "allow_disconnects"));
  allow_disconnects(0);
  run(job_on("stuck", 2), [&](const Rank& self) {
    EXPECT_NE(tutti_barrier(self.world, nullptr), TUTTI_SUCCESS);
    EXPECT_THAT(tutti_last_error(), HasSubstr("the cable is unplugged"));
    self.meet();
    allow_disconnects(1);
  });
}

TEST(NcclAdapter, ReportsAFailedRegistrationWithThePluginsWarning) {
  run(job_on("unpinned", 2), [](const Rank& self) {
    EXPECT_NE(tutti_barrier(self.world, nullptr), TUTTI_SUCCESS);
    EXPECT_THAT(tutti_last_error(), testing::AllOf(HasSubstr("ulimit -l"), HasSubstr("cannot pin memory")));
    self.meet();  // Or the slower rank would be told that its peer has finalized.
  });
}

}  // namespace
}  // namespace tutti::test
