// Choices for GPU calls keep their contract with the kernel, and load the adapters evenly.
#include <gtest/gtest.h>

#include <random>

#include "plan/gpu_traffic.h"
#include "plan/group_plans.h"

namespace tutti::plan {
namespace {

using enum Collective;

constexpr size_t kibibyte = 1 << 10, mebibyte = 1 << 20, gibibyte = 1 << 30;
constexpr Collective long_collectives[] = {all_reduce, all_gather, reduce_scatter, all_to_all};

Query of_buffer(Collective collective, size_t buffer_bytes, const Shape& shape) {
  return {collective, cuts_buffers(collective) ? buffer_bytes : buffer_bytes / shape.size()};
}

GpuTraffic traffic_of(const Query& query, const Shape& shape, const GpuMachine& machine = {}) {
  return count_traffic(query, choose_for_gpu(query, shape, machine), shape, machine);
}

struct RandomCall {
  explicit RandomCall(std::mt19937& random) : shape(random_shape(random)) {
    query.collective = all_collectives[random() % std::size(all_collectives)];
    query.bytes = random() % (size_t{2} << random() % 31);
    query.uneven = !cuts_buffers(query.collective) && query.collective != barrier && random() % 3 == 0;
    if (query.uneven && query.collective != all_gather && query.collective != reduce_scatter) query.bytes = 0;
    query.reproducible = random() % 5 == 0;
    query.network_reduces = random() % 2 == 0;
    machine = {.link_bytes_per_ns = random() % 2 == 0 ? 370.0 : 20.0,
               .adapter_bytes_per_ns = random() % 2 == 0 ? 50 : 1.25,
               .adapters = 1 << random() % 4,
               .maps_peers = random() % 4 != 0,
               .most_blocks = static_cast<uint32_t>(1 + random() % 32),
               .in_network = {.rails = static_cast<int>(random() % 4), .servers = static_cast<int>(random() % 3)}};
  }

  static Shape random_shape(std::mt19937& random) {
    const int size = static_cast<int>(1 + random() % 24), per_host = static_cast<int>(1 + random() % 8);
    const size_t kind = random() % 3;
    std::vector<int> hosts(size), places(size);
    for (int rank = 0; rank < size; ++rank) {
      const int choices[] = {rank / per_host, rank % per_host, static_cast<int>(random() % per_host)};
      hosts[rank] = choices[kind];
      places[rank] = static_cast<int>(random() % 3);
    }
    return Shape(hosts, places);
  }

  Shape shape;
  Query query;
  GpuMachine machine;
};

void expect_contract_kept(const RandomCall& call, const GpuChoice& chosen, int root, InPlace in_place) {
  const GroupPlans group(call.query, chosen.choice, call.shape, root, in_place);
  EXPECT_EQ(group.fault(), "");
  ASSERT_TRUE(chosen.blocks >= 1 && chosen.blocks <= call.machine.most_blocks) << chosen.blocks;
  ASSERT_TRUE(chosen.window_bytes > 0 && chosen.window_bytes % 64 == 0) << chosen.window_bytes;
  EXPECT_EQ(chosen.stagger_bytes % 64, 0u);
  EXPECT_LE(chosen.stagger_bytes * chosen.blocks, call.query.bytes == 0 ? 0 : chosen.window_bytes);
  const kernels::gpu::Windows full{chosen.window_bytes, chosen.window_bytes, 1, group.plans[0].chunk_count, 3};
  EXPECT_LE(full.at(0).chunk_bytes * chosen.choice.scratch_chunks, gpu_scratch_bytes / chosen.blocks);
  if (chosen.choice.algorithm != Algorithm::in_network || call.shape.size() == 1) return;
  EXPECT_EQ(chosen.choice.pipeline_depth, 1u);
  EXPECT_EQ(static_cast<int>(chosen.choice.rails),
            std::min(call.machine.in_network.rails, call.shape.fewest_on_a_host()));
}

TEST(GpuChoices, EveryCandidateIsRightAndFitsTheKernel) {
  std::mt19937 random(16);
  for (int trial = 0; trial < 1500 && !HasFailure(); ++trial) {
    const RandomCall call(random);
    for (const GpuChoice& chosen : candidates_for_gpu(call.query, call.shape, call.machine)) {
      SCOPED_TRACE(testing::Message() << "trial " << trial << ": " << name(chosen.choice.algorithm) << " "
                                      << name(call.query.collective));
      expect_contract_kept(call, chosen, static_cast<int>(random() % call.shape.size()), InPlace(random() % 3));
    }
  }
}

TEST(GpuChoices, TheBestCandidateIsTakenUnlessAnotherIsForced) {
  std::mt19937 random(17);
  for (int trial = 0; trial < 3000; ++trial) {
    RandomCall call(random);
    const std::vector<GpuChoice> all = candidates_for_gpu(call.query, call.shape, call.machine);
    ASSERT_EQ(choose_for_gpu(call.query, call.shape, call.machine).choice.predicted_ns, all[0].choice.predicted_ns)
        << trial;
    call.query.forced = all.back().choice.algorithm;
    ASSERT_EQ(choose_for_gpu(call.query, call.shape, call.machine).choice.algorithm, call.query.forced) << trial;
  }
}

TEST(GpuChoices, HostCallsTakeRailsOnlyWhenForced) {
  const Shape shape = hosts_of(8, 64);
  for (const Collective collective : long_collectives) {
    Query query{collective, 16 * mebibyte};
    for (const Choice& choice : candidates(query, shape, {})) EXPECT_NE(choice.algorithm, Algorithm::rails);
    query.forced = Algorithm::rails;
    EXPECT_EQ(choose(query, shape, {}).algorithm, Algorithm::rails);
  }
}

// Of buffers of 1 GiB. A host's sums or blocks for other hosts must leave it, and an all-reduce's results again.
double least_leaving(Collective collective, int hosts, int per_host) {
  const double elsewhere = 1.0 * gibibyte * (hosts - 1) / hosts;
  return elsewhere * (collective == all_reduce ? 2 : collective == all_to_all ? per_host : 1);
}

void expect_even_shares(const Shape& shape, const GpuMachine& machine) {
  for (const Collective collective : long_collectives) {
    const double share = least_leaving(collective, shape.host_count(), 8) / machine.adapters;
    const GpuTraffic traffic = traffic_of(of_buffer(collective, gibibyte, shape), shape, machine);
    EXPECT_NEAR(static_cast<double>(traffic.busiest_adapter_bytes) / share, 1, 0.05)
        << name(collective) << " on " << shape.host_count() << " hosts with " << machine.adapters << " adapters of "
        << machine.adapter_bytes_per_ns;
  }
}

TEST(GpuTraffic, LongCallsGiveEachAdapterAnEvenShareOfTheLeast) {
  for (const double bytes_per_ns : {1.25, 12.5, 50.0}) {
    for (const int hosts : {2, 3, 8, 128})
      expect_even_shares(hosts_of(8, 8 * hosts), {.adapter_bytes_per_ns = bytes_per_ns});
  }
  for (const int adapters : {2, 4}) expect_even_shares(hosts_of(8, 64), {.adapters = adapters});
  std::vector<int> interleaved(32);
  for (int rank = 0; rank < 32; ++rank) interleaved[rank] = rank % 4;
  expect_even_shares(Shape(interleaved), {});
}

TEST(GpuTraffic, LongCallsStayOnTheirRails) {
  for (const int hosts : {2, 3, 8, 128}) {
    const Shape shape = hosts_of(8, 8 * hosts);
    for (const Collective collective : {all_reduce, all_gather, reduce_scatter, all_to_all, broadcast, reduce}) {
      const Choice choice = choose_for_gpu(of_buffer(collective, gibibyte, shape), shape, {}).choice;
      for (int rank = 0; rank < shape.size(); rank += 1 + hosts / 8) {
        for (const Step& step : build(collective, choice, shape, {.rank = rank, .root = 11}).steps) {
          ASSERT_TRUE(step.peer < 0 || step.peer / 8 == rank / 8 || step.peer % 8 == rank % 8)
              << name(choice.algorithm) << " " << name(collective) << ": " << rank << " and " << step.peer;
        }
      }
    }
  }
}

TEST(GpuTraffic, SlicesOfALongAllReduceStayLongAt1024Ranks) {
  for (const double bytes_per_ns : {1.25, 12.5, 50.0, 100.0}) {
    for (const size_t bytes : {256 * mebibyte, gibibyte, 4 * gibibyte + 12}) {
      const GpuTraffic traffic =
          traffic_of({all_reduce, bytes}, hosts_of(8, 1024), {.adapter_bytes_per_ns = bytes_per_ns});
      EXPECT_GE(traffic.slice_bytes, 128 * kibibyte) << bytes << " at " << bytes_per_ns;
    }
  }
}

TEST(GpuTraffic, CountsMatchCallsWorkedOutOnPaper) {
  const auto count = [](const Query& query, Algorithm algorithm, const Shape& shape, uint32_t blocks,
                        size_t window_bytes, size_t stagger_bytes = 0) {
    const GpuTraffic traffic =
        count_traffic(query, {{.algorithm = algorithm}, blocks, window_bytes, stagger_bytes}, shape, {.adapters = 2});
    return std::pair(traffic.slice_bytes, traffic.busiest_adapter_bytes);
  };
  using Counts = std::pair<size_t, size_t>;
  // One rank of each host sends 2 x 7 eighths of every window.
  EXPECT_EQ(count({all_reduce, 80 * kibibyte}, Algorithm::ring, hosts_of(4, 8), 2, 8 * kibibyte),
            Counts(kibibyte, 140 * kibibyte));
  // Two ranks share an adapter, and each sends four blocks of 512 + 88 KiB.
  EXPECT_EQ(count({all_to_all, 600 * kibibyte}, Algorithm::direct, hosts_of(4, 8), 1, mebibyte),
            Counts(512 * kibibyte, 4800 * kibibyte));
  // The last exchange is a run of four blocks: one message, unless there are several windows.
  EXPECT_EQ(count({all_gather, 1000}, Algorithm::recursive_doubling, hosts_of(4, 8), 1, 1024), Counts(4000, 8000));
  EXPECT_EQ(count({all_gather, 1000}, Algorithm::recursive_doubling, hosts_of(4, 8), 1, 640), Counts(640, 8000));
  // Windows of 64, 128, 192, 256, 192, 128 and 64 bytes.
  EXPECT_EQ(count({broadcast, 1024}, Algorithm::direct, hosts_of(1, 2), 4, 256, 64), Counts(192, 1024));
  EXPECT_EQ(count({broadcast, mebibyte}, Algorithm::direct, one_host(2), 1, mebibyte), Counts(128 * kibibyte, 0));
}

TEST(GpuChoices, ShortCallsTakeOneBlockAndFewRounds) {
  for (const auto& [hosts, levels] : {std::pair{2, 4u}, {8, 6u}, {128, 10u}}) {
    const Shape shape = hosts_of(8, 8 * hosts);
    for (const Collective collective : all_collectives) {
      const GpuChoice chosen = choose_for_gpu({collective, 8}, shape, {});
      EXPECT_EQ(chosen.blocks, 1u) << name(collective);
      EXPECT_LE(build(collective, chosen.choice, shape, {}).round_ends.size(), 2 * levels + 1) << name(collective);
    }
  }
}

TEST(GpuChoices, AGradientBucketUsesEveryAdapter) {
  for (const int hosts : {2, 8, 128}) {
    const double share = 2.0 * 25 * mebibyte * (hosts - 1) / hosts / 8;
    const GpuTraffic traffic = traffic_of({all_reduce, 25 * mebibyte}, hosts_of(8, 8 * hosts));
    EXPECT_NEAR(static_cast<double>(traffic.busiest_adapter_bytes) / share, 1, 0.05) << hosts;
    EXPECT_GE(traffic.slice_bytes, 32 * kibibyte) << hosts;
  }
}

TEST(GpuChoices, UnknownLengthsGetManyBlocksLongWindowsAndWideRounds) {
  const Shape shape = hosts_of(8, 64);
  for (const Collective collective : {all_to_all, gather, scatter}) {
    const GpuChoice chosen = choose_for_gpu({.collective = collective, .uneven = true}, shape, {});
    EXPECT_GE(chosen.blocks, 8u);
    EXPECT_GE(chosen.window_bytes, 128 * kibibyte);
    EXPECT_LE(build(collective, chosen.choice, shape, {}).round_ends.size(), 4u);
  }
}

TEST(GpuChoices, AGroupTooLargeForAnyScratchIsRefused) {
  const Query query{.collective = all_reduce, .bytes = 8, .reproducible = true};
  EXPECT_THROW(choose_for_gpu(query, hosts_of(8, 1 << 20), {}), std::invalid_argument);
}

}  // namespace
}  // namespace tutti::plan
