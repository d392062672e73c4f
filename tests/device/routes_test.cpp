// Which kernel runs a call, and which way its bytes go.
#include <algorithm>
#include <fstream>

#include "device_trial.h"

namespace tutti::test {
namespace {

using kernels::gpu::Kernel;
using testing::HasSubstr;

constexpr Kernel all_kernels[] = {Kernel::local, Kernel::fused, Kernel::plan, Kernel::batch};

// Every rank sends so many bytes to each other one.
void swap_with_all(GpuRank& gpu, tutti_group_t group, size_t bytes) {
  std::vector<tutti_transfer_t> batch;
  for (int peer = 0; peer < gpu.size; ++peer) {
    batch.push_back({TUTTI_SEND, gpu.upload(std::vector(bytes, uint8_t(gpu.rank))), bytes, TUTTI_UINT8, peer});
    batch.push_back({TUTTI_RECV, gpu.allocate(bytes), bytes, TUTTI_UINT8, peer});
  }
  ASSERT_OK(tutti_batch(batch.data(), batch.size(), group, gpu.stream));
  for (const tutti_transfer_t& transfer : batch) {
    if (transfer.direction != TUTTI_RECV) continue;
    EXPECT_TRUE(gpu.download(static_cast<uint8_t*>(transfer.buffer), bytes) ==
                std::vector(bytes, uint8_t(transfer.peer)));
  }
  gpu.forget_buffers();
}

TEST(EmulatedGpu, EachCallIsOneLaunchOfTheFastestKernelThatCanRunIt) {
  struct Case {
    Job job;
    std::vector<int> gpus;
    Kernel kernel;
  };
  for (const Case& with :
       {Case{{.size = 1}, {}, Kernel::local}, Case{{}, {0, 0}, Kernel::fused},
        Case{{.size = 3}, {0, 1, gpu_like_old_hip}, Kernel::fused},
        Case{{.size = 3}, {0, 1, gpu_without_links}, Kernel::plan},
        Case{{.settings = {"TUTTI_GPU_PEERS=0"}}, {}, Kernel::plan},
        Case{{.settings = {"NCCL_SHM_DISABLE=1"}}, {0, 1}, Kernel::fused},
        Case{{.settings = {"NCCL_SHM_DISABLE=1", "NCCL_P2P_DISABLE=1"}}, {0, 1}, Kernel::plan},
        // A mapped peer, one of this host that only the plugin reaches, and one of another host.
        Case{{.size = 4, .settings = {"TUTTI_SHM=gpu", "TUTTI_NET_PLUGIN=device"}, .hosts = {0, 0, 0, 1}},
             {0, 1, gpu_without_links, 0},
             Kernel::plan},
        Case{{.size = 9}, {}, Kernel::plan}, Case{{.hosts = {0, 1}}, {}, Kernel::plan}}) {
    run_emulated(with.job, with.gpus, [&](GpuRank& gpu) {
      expect_right(gpu, {{.count = 3}, {.count = 200'011}, {.kind = Kind::all_gather, .count = 5003}});
      swap_with_all(gpu, gpu.world, 70'001);
      // With the barrier that follows them, which alone launches nothing.
      const int collectives = gpu.size == 1 ? 3 : 4;
      for (const Kernel kernel : all_kernels) {
        EXPECT_EQ(probe().launches(gpu.native, kernel), kernel == with.kernel     ? collectives
                                                        : kernel == Kernel::batch ? 1
                                                                                  : 0)
            << static_cast<int>(kernel);
      }
    });
  }
}

// Only the proxy's thread could carry a message, and it starts when it is first needed.
TEST(EmulatedGpu, NoHostThreadCarriesMessagesBetweenGpusThatMapEachOther) {
  for (const bool has_links : {true, false}) {
    run_emulated({.size = 9}, {0, 1, 0, 1, 0, 1, 0, gpu_like_old_hip, has_links ? 1 : gpu_without_links},
                 [&](GpuRank& gpu) {
                   tutti_group_t without_set_up = nullptr;
                   ASSERT_OK(tutti_group_split(gpu.world, 0, 0, &without_set_up));
                   swap_with_all(gpu, without_set_up, 70'001);
                   expect_right(gpu, every_kind(gpu, 1031, false));
                   gpu.meet();
                   const std::vector<std::string> names = thread_names();
                   EXPECT_EQ(std::count(names.begin(), names.end(), "tutti-proxy") == 0, has_links);
                   gpu.meet();
                 });
  }
}

TEST(EmulatedGpu, PeerAccessThatLosesWritesIsFoundAndAvoided) {
  const TemporaryFile log;
  run_emulated({.size = 3, .settings = {"TUTTI_DEBUG=warn", "TUTTI_DEBUG_FILE=" + log.path()}},
               {0, 1, gpu_with_broken_links}, [](GpuRank& gpu) {
                 expect_right(gpu, every_kind(gpu, 20011, false));
                 swap_with_all(gpu, gpu.world, 70'001);
               });
  EXPECT_THAT(log.read(), HasSubstr("reach rank 2 through host memory. A word that was written"));
}

TEST(EmulatedGpu, NoPayloadPassesThroughHostMemoryWhereThePluginTakesGpuMemory) {
  for (const bool is_allowed : {true, false}) {
    const Job job{.size = 4,
                  .settings = {"TUTTI_NET_PLUGIN=device", is_allowed ? "TUTTI_GPU_NET=1" : "TUTTI_GPU_NET=0"},
                  .hosts = {0, 0, 1, 1}};
    run_emulated(job, {0, 1, 0, 1}, [&](GpuRank& gpu) {
      const size_t sent = traffic().sent_from_host, received = traffic().received_into_host;
      gpu.meet();
      for (const size_t count : {1, 1031, 70'001}) {
        expect_right(gpu, every_kind(gpu, count, gpu.rank == 1));
        swap_with_all(gpu, gpu.world, count);
      }
      gpu.meet();
      EXPECT_EQ(traffic().sent_from_host == sent, is_allowed);
      EXPECT_EQ(traffic().received_into_host == received, is_allowed);
      gpu.meet();
    });
  }
}

TEST(EmulatedGpu, RanksMayDifferInWhetherTheirPluginTakesGpuMemory) {
  run_emulated(
      {.settings = {"TUTTI_NET_PLUGIN=device"}, .hosts = {0, 1}, .settings_of_rank = {{1, {"TUTTI_GPU_NET=0"}}}},
      {0, 1}, [](GpuRank& gpu) {
        for (const size_t count : {3, 70'001}) expect_right(gpu, every_kind(gpu, count, false));
      });
}

// Hosts on which each GPU shares a PCI bridge with one adapter, and with no other.
class HostsWithAdapters : public testing::Test {
 protected:
  static constexpr int adapters = 3;

  void SetUp() override {
    if (!TUTTI_HAS_HWLOC) GTEST_SKIP() << "Without hwloc no machine can be described.";
    setenv("TUTTI_TEST_ADAPTERS", std::to_string(adapters).c_str(), 1);
    const std::string sets = R"( os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1")";
    std::ofstream file(machine_.path());
    file << R"(<?xml version="1.0" encoding="UTF-8"?>)"
         << "\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
         << R"(<topology version="2.0">)"
         << "\n"
         << R"(<object type="Machine")" << sets << R"(><object type="NUMANode")" << sets << R"(/><object type="PU")"
         << sets << "/>" << std::hex;
    for (int bus = first_pci_bus; bus < first_pci_bus + adapters; ++bus) {
      file << R"(<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[)" << bus << "-" << bus
           << R"(]">)";
      for (const char* function : {R"(0" pci_type="0302 [10de:2330])", R"(1" pci_type="0207 [15b3:1021])"})
        file << R"(<object type="PCIDev" pci_busid="0000:)" << bus << ":00." << function << R"( [0000:0000] 00"/>)";
      file << "</object>";
    }
    file << "</object>\n</topology>\n";
  }
  void TearDown() override { unsetenv("TUTTI_TEST_ADAPTERS"); }

  // What the adapters of each number sent for one call, on all hosts together.
  std::vector<size_t> bytes_sent(const std::vector<int>& hosts, const std::vector<int>& gpus,
                                 const Exercise& call) const {
    std::vector<size_t> sent(adapters);
    const Job job{
        .size = static_cast<int>(hosts.size()),
        .settings = {"TUTTI_NET_PLUGIN=device", "TUTTI_TOPOLOGY_FILE=" + machine_.path(), "TUTTI_NET_MBPS=10000"},
        .hosts = hosts};
    run_emulated(job, gpus, [&](GpuRank& gpu) {
      for (int adapter = 0; gpu.rank == 0 && adapter < adapters; ++adapter) traffic().sent_by_adapter[adapter] = 0;
      gpu.meet();
      expect_right(gpu, {call});
      gpu.meet();
      for (int adapter = 0; gpu.rank == 0 && adapter < adapters; ++adapter)
        sent[adapter] = traffic().sent_by_adapter[adapter];
      gpu.meet();
    });
    return sent;
  }

 private:
  TemporaryFile machine_;
};

// As in the data-parallel group of a job, where each is the first rank on its host.
TEST_F(HostsWithAdapters, ARankUsesTheAdapterBesideTheGpuThatItReallyHas) {
  EXPECT_EQ(bytes_sent({0, 1}, {1, 1}, {.count = 100'000}), (std::vector<size_t>{0, 2 * 800'000, 0}));
}

// The least that must leave a host, for H hosts of R ranks, in bytes of the call's count:
//   all-reduce 2 (H - 1) / H; all-gather and reduce-scatter R (H - 1); all-to-all R R (H - 1).
TEST_F(HostsWithAdapters, LongCallsLoadAllAdaptersEvenlyWithTheLeastThatMustLeaveAHost) {
  struct Case {
    Kind kind;
    size_t count;
    double least_for_each_byte;
  };
  constexpr int hosts = 2, ranks = adapters;
  for (const auto& [kind, count, least] :
       {Case{Kind::all_reduce, 1'000'003, 2.0 * (hosts - 1) / hosts},
        Case{Kind::all_gather, 200'003, ranks * (hosts - 1)}, Case{Kind::reduce_scatter, 200'003, ranks * (hosts - 1)},
        Case{Kind::all_to_all, 100'003, ranks * ranks * (hosts - 1)}}) {
    const double even_share = hosts * least * static_cast<double>(count * sizeof(uint64_t)) / adapters;
    for (const size_t bytes : bytes_sent({0, 0, 0, 1, 1, 1}, {0, 1, 2, 0, 1, 2}, {.kind = kind, .count = count}))
      EXPECT_NEAR(static_cast<double>(bytes), even_share, even_share * 0.05) << static_cast<int>(kind);
  }
}

}  // namespace
}  // namespace tutti::test
