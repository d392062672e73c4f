// Compressed plans: that they are right, what they send between hosts, and when they are chosen.
#include <gmock/gmock.h>

#include <random>

#include "plan/gpu_traffic.h"
#include "plan/group_plans.h"
#include "plan/tuning.h"

namespace tutti::plan {
namespace {

using testing::HasSubstr;

constexpr double bfloat16_share = 1.0 / 2, int8_share = 17.0 / 64;
constexpr size_t long_bytes = 16 << 20;

Query compressible(Collective collective, size_t bytes = long_bytes, double share = int8_share) {
  return {.collective = collective, .bytes = bytes, .wire_share = share};
}

Machine link_of(double gigabits) {
  Machine machine;
  machine.remote.ns_per_byte = 8 / gigabits;
  return machine;
}

bool compresses(const Query& query, const Shape& shape, const Machine& machine = link_of(1)) {
  return choose(query, shape, machine).algorithm == Algorithm::compressed;
}

// The least that any plan sends: each host's sum of every foreign chunk, and in an all_reduce as much again.
void expect_only_wire_chunks_between_hosts(const GroupPlans& group, const Shape& shape) {
  size_t chunks = 0;
  for (int rank = 0; rank < shape.size(); ++rank) {
    for (const Step& step : group.plans[rank].steps) {
      if (step.action != Action::send) continue;
      EXPECT_EQ(step.gives_wire(), shape.host_of(step.peer) != shape.host_of(rank));
      if (step.gives_wire()) chunks += step.run;
    }
  }
  const size_t whole = group.query.collective == Collective::all_reduce ? 2 * group.plans[0].chunk_count : shape.size();
  EXPECT_EQ(chunks, whole * (shape.host_count() - 1));
}

TEST(CompressedPlans, AreProvenOnAnyHosts) {
  std::mt19937 random(21);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<int> hosts{0, 1}, places{0, 0};
    const unsigned host_count = 2 + random() % (trial % 10 == 0 ? 20 : 5);
    for (unsigned more = random() % (4 * host_count); more > 0; --more) {
      hosts.push_back(static_cast<int>(random() % host_count));
      places.push_back(static_cast<int>(random() % 4));
    }
    const Shape shape(hosts, places);
    Query query = compressible(trial % 2 == 0 ? Collective::all_reduce : Collective::reduce_scatter,
                               least_compressed_bytes << random() % 10, random() % 2 == 0 ? int8_share : 17.0 / 32);
    query.forced = Algorithm::compressed;
    query.uneven = trial % 4 == 1;
    SCOPED_TRACE(trial);
    for (const Choice& choice : {choose(query, shape, {}), choose_for_gpu(query, shape, {}).choice}) {
      ASSERT_EQ(choice.algorithm, Algorithm::compressed);
      const GroupPlans group(query, choice, shape, 0, static_cast<InPlace>(random() % 3));
      ASSERT_EQ(group.fault(), "");
      expect_only_wire_chunks_between_hosts(group, shape);
    }
  }
}

TEST(CompressedPlans, AreChosenOnlyForLongCallsBetweenHostsThatAllowIt) {
  const Shape four = hosts_of(1, 4);
  for (const Collective collective : all_collectives) {
    EXPECT_EQ(compresses(compressible(collective), four),
              collective == Collective::all_reduce || collective == Collective::reduce_scatter);
  }
  EXPECT_TRUE(compresses(compressible(Collective::all_reduce, 65536), four));
  EXPECT_FALSE(compresses(compressible(Collective::all_reduce, 65535), four));
  EXPECT_TRUE(compresses(compressible(Collective::reduce_scatter, 16384), four));
  EXPECT_FALSE(compresses(compressible(Collective::reduce_scatter, 16383), four));
  Query forced = compressible(Collective::all_reduce);
  forced.forced = Algorithm::compressed;
  EXPECT_FALSE(compresses(forced, one_host(4)));
  forced.wire_share = 0;
  EXPECT_FALSE(compresses(forced, four));
}

TEST(CompressedPlans, AreLeftWhereTheyWouldLose) {
  const Query query = compressible(Collective::all_reduce, long_bytes, bfloat16_share);
  EXPECT_TRUE(compresses(query, hosts_of(8, 64), link_of(10)));
  EXPECT_FALSE(compresses(query, hosts_of(1, 4), link_of(400)));
  EXPECT_FALSE(compresses(query, hosts_of(1, 1024), link_of(10)));
  Machine crowded = link_of(10);
  crowded.ranks_per_core = 16;
  EXPECT_TRUE(compresses(query, hosts_of(1, 4), crowded));
}

TEST(CompressedPlans, ComeBeforeATuningTableAndAfterAForcedAlgorithm) {
  const Shape shape = hosts_of(1, 4);
  const TuningTable table{job_shape_of(shape), {{Collective::all_reduce, 0, long_bytes, Algorithm::star}}};
  Query query = compressible(Collective::all_reduce);
  EXPECT_EQ(table.choose(query, shape, link_of(1)).algorithm, Algorithm::compressed);
  EXPECT_EQ(table.choose(query, shape, link_of(400)).algorithm, Algorithm::star);
  query.forced = Algorithm::ring;
  EXPECT_EQ(table.choose(query, shape, link_of(1)).algorithm, Algorithm::ring);
}

TEST(CompressedPlans, ShareTheAdaptersOfGpus) {
  const Shape shape = hosts_of(8, 32);
  const GpuMachine machine{.adapter_bytes_per_ns = 3};
  const Query query = compressible(Collective::all_reduce, size_t{256} << 20);
  const GpuChoice chosen = choose_for_gpu(query, shape, machine);
  EXPECT_EQ(chosen.choice.algorithm, Algorithm::compressed);
  EXPECT_EQ(count_traffic(query, chosen, shape, machine).busiest_adapter_bytes, query.bytes / 8 * 3 / 2 * 17 / 64);
}

TEST(CompressedPlans, AreRefutedWhenBroken) {
  const Shape shape = hosts_of(1, 2);
  const Query query = compressible(Collective::all_reduce);
  const GroupPlans sound(query, choose(query, shape, link_of(1)), shape);
  const auto fault_after = [&](auto change) {
    GroupPlans group = sound;
    change(group, group.plans[0]);
    return group.fault();
  };
  // Its steps: encode, send, recv, sum; send, recv, decode its own result; decode the other.
  ASSERT_EQ(sound.plans[0].steps.size(), 8);
  EXPECT_THAT(fault_after([](GroupPlans& group, Plan&) { group.query.wire_share = 0; }), HasSubstr("unasked"));
  EXPECT_THAT(fault_after([](GroupPlans& group, Plan&) { group.query.wire_share = 1; }), HasSubstr("choice allows"));
  EXPECT_THAT(fault_after([](GroupPlans&, Plan& plan) { plan.steps[1].from = input(1); }), HasSubstr("wire format"));
  EXPECT_THAT(fault_after([](GroupPlans&, Plan& plan) { plan.steps[2].action = Action::recv_reduce; }),
              HasSubstr("only sent, received or reduced"));
  EXPECT_THAT(fault_after([](GroupPlans&, Plan& plan) { std::swap(plan.operands[1], plan.operands[2]); }),
              HasSubstr("wire operand before"));
  EXPECT_THAT(fault_after([](GroupPlans&, Plan& plan) { plan.steps[7].to = wire(1); }), HasSubstr("a third time"));
  // The owner keeps its sum as it was before rounding.
  EXPECT_THAT(fault_after([](GroupPlans&, Plan& plan) {
                plan.steps[6] = plan.steps[3];
                plan.steps[6].to = output(0);
                std::rotate(&plan.steps[3], &plan.steps[6], &plan.steps[7]);
                ++plan.round_ends[2];
              }),
              HasSubstr("other bits"));
}

}  // namespace
}  // namespace tutti::plan
