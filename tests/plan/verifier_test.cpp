// Each test breaks a sound plan in one way, and expects the verifier to name that fault.
#include <gtest/gtest.h>

#include "plan/group_plans.h"
#include "plan/layout.h"

namespace tutti::plan {
namespace {

using enum Algorithm;

GroupPlans sound(Collective collective, Algorithm algorithm, int size, InPlace in_place = InPlace::none) {
  GroupPlans group = forced_plans(collective, algorithm, one_host(size), in_place);
  EXPECT_EQ(group.fault(), "");
  return group;
}

testing::AssertionResult caught(const GroupPlans& group, const std::string& words) {
  const std::string fault = group.fault();
  if (fault.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "The verifier said \"" << fault << "\"";
}

void append_round(Plan& plan, const Step& step) {
  plan.steps.push_back(step);
  plan.round_ends.push_back(static_cast<uint32_t>(plan.steps.size()));
}

void drop_last_step(Plan& plan) {
  plan.steps.pop_back();
  --plan.round_ends.back();
}

TEST(Verifier, CatchesAContributionCountedTwiceOrNever) {
  GroupPlans group = sound(Collective::reduce, direct, 3);
  group.plans[0].operands[1] = group.plans[0].operands[0];
  EXPECT_EQ(group.fault(), "Rank 0 ends with output chunk 0 holding rank 0's contribution 2 times.");
  group = sound(Collective::reduce, direct, 3);
  group.plans[0].steps.back().operand_count = 2;
  EXPECT_TRUE(caught(group, "rank 2's contribution 0 times"));
}

TEST(Verifier, CatchesRanksThatReduceInDifferentOrders) {
  GroupPlans group = sound(Collective::all_reduce, direct, 3);
  std::swap(group.plans[1].operands[0], group.plans[1].operands[2]);
  EXPECT_TRUE(caught(group, "Rank 1 may get other bits"));
}

TEST(Verifier, CatchesAnOrderThatIsNotReproducible) {
  GroupPlans chained = sound(Collective::all_reduce, ring, 3);
  chained.query.reproducible = true;
  EXPECT_TRUE(caught(chained, "not reproducible"));
  GroupPlans shuffled = sound(Collective::reduce, direct, 3);
  std::swap(shuffled.plans[0].operands[0], shuffled.plans[0].operands[2]);
  EXPECT_EQ(shuffled.fault(), "");
  shuffled.query.reproducible = true;
  EXPECT_TRUE(caught(shuffled, "not reproducible"));
}

TEST(Verifier, CatchesAScanOfTheWrongRanks) {
  GroupPlans too_many = sound(Collective::all_reduce, direct, 3);
  too_many.query.collective = Collective::scan;
  EXPECT_EQ(too_many.fault(), "Rank 0 ends with output chunk 0 holding rank 1's contribution 1 times.");
  GroupPlans too_few = sound(Collective::scan, direct, 3);
  too_few.plans[2].steps.back().operand_count = 2;
  EXPECT_TRUE(caught(too_few, "Rank 2 ends with output chunk 0 holding rank 2's contribution 0 times"));
  GroupPlans with_own = sound(Collective::exclusive_scan, direct, 3);
  with_own.plans[2].operands.push_back({input(0)});
  ++with_own.plans[2].steps.back().operand_count;
  EXPECT_TRUE(caught(with_own, "rank 2's contribution 1 times"));
}

TEST(Verifier, CatchesAnOutputOnRankZeroOfAnExclusiveScan) {
  GroupPlans group = sound(Collective::exclusive_scan, direct, 2);
  append_round(group.plans[0], {.action = Action::copy, .from = input(0), .to = output(0)});
  EXPECT_TRUE(caught(group, "out of bounds"));
}

TEST(Verifier, CatchesEverySwapOfOperandsThatDoNotCommute) {
  const Shape shape(std::vector{0, 1, 0, 1, 0});
  for (const Collective collective : reducing_collectives) {
    const Query query{.collective = collective, .bytes = 64, .op = Operator::user_ordered};
    for (const Choice& choice : candidates(query, shape, {})) {
      SCOPED_TRACE(std::string(name(collective)) + " by " + std::string(name(choice.algorithm)));
      const GroupPlans good(query, choice, shape, 2);
      ASSERT_EQ(good.fault(), "");
      int swaps = 0;
      for (size_t rank = 0; rank < good.plans.size(); ++rank) {
        for (const Step& step : good.plans[rank].steps) {
          if (step.action != Action::reduce || step.operand_count < 2) continue;
          GroupPlans swapped = good;
          std::vector<Operand>& operands = swapped.plans[rank].operands;
          std::swap(operands[step.first_operand], operands[step.first_operand + 1]);
          EXPECT_TRUE(caught(swapped, "of rank " + std::to_string(rank) + " breaks the rank order"));
          ++swaps;
        }
      }
      EXPECT_GT(swaps, 0);
    }
  }
}

TEST(Verifier, CatchesASumThatSkipsARank) {
  GroupPlans group = forced_plans(Collective::all_reduce, two_level, Shape(std::vector{0, 1, 0, 1}), InPlace::none, 64,
                                  Operator::user_commutative);
  EXPECT_EQ(group.fault(), "");
  group.query.op = Operator::user_ordered;
  EXPECT_TRUE(caught(group, "breaks the rank order: it puts rank 3 after rank 1"));
}

TEST(Verifier, CatchesPartnersThatGiveAUserOperatorItsOperandsEitherWayRound) {
  GroupPlans group =
      forced_plans(Collective::all_reduce, direct, one_host(2), InPlace::none, 64, Operator::user_commutative);
  EXPECT_EQ(group.fault(), "");
  std::swap(group.plans[1].operands[0], group.plans[1].operands[1]);
  EXPECT_TRUE(caught(group, "Rank 1 may get other bits"));
}

TEST(Verifier, CatchesAUserOperatorOutsideAReduceStep) {
  GroupPlans group = sound(Collective::all_reduce, direct, 2);
  group.query.op = Operator::user_commutative;
  EXPECT_TRUE(caught(group, "(recv_reduce) of rank 0 cannot apply a user operator"));
}

TEST(Verifier, CatchesWrongTerms) {
  GroupPlans group = sound(Collective::all_reduce, ring, 4);
  group.plans[2].steps[3].peer_terms = 1;
  EXPECT_EQ(group.fault(), "Step 3 (recv_reduce) of rank 2 claims 1 terms for an operand of 2.");
  group = sound(Collective::all_reduce, ring, 4);
  group.plans[2].steps[3].from_terms = 3;
  EXPECT_TRUE(caught(group, "claims 3 terms"));
  group = sound(Collective::all_reduce, direct, 3);
  group.plans[0].operands[1].terms = 2;
  EXPECT_TRUE(caught(group, "claims 2 terms"));
}

TEST(Verifier, CatchesAWrongLogicalChunkAtEitherEnd) {
  for (const int step : {0, 1}) {
    GroupPlans group = sound(Collective::all_reduce, two_shot, 2);
    group.plans[0].steps[step].logical ^= 1;
    EXPECT_TRUE(caught(group, "names logical chunk"));
  }
}

TEST(Verifier, CatchesASumOfDifferentChunks) {
  GroupPlans group = sound(Collective::reduce_scatter, direct, 2);
  group.plans[0].steps[1].from = input(1);
  EXPECT_TRUE(caught(group, "combines different logical chunks"));
}

TEST(Verifier, CatchesBlocksInTheWrongPlace) {
  GroupPlans group = sound(Collective::gather, direct, 3);
  std::swap(group.plans[0].steps[0].to, group.plans[0].steps[1].to);
  EXPECT_TRUE(caught(group, "wrong data in output chunk 1"));
}

TEST(Verifier, CatchesABroadcastRootThatLeavesItsOutputAlone) {
  GroupPlans group = sound(Collective::broadcast, direct, 2);
  drop_last_step(group.plans[0]);
  EXPECT_TRUE(caught(group, "Rank 0 never writes output chunk 0"));
}

TEST(Verifier, CatchesALoneRankThatCopiesInsteadOfReducing) {
  GroupPlans group = sound(Collective::all_reduce, direct, 1);
  group.plans[0].steps[0].action = Action::copy;
  EXPECT_TRUE(caught(group, "not coming from a reduction"));
}

TEST(Verifier, CatchesAnUninitialisedRead) {
  GroupPlans group = sound(Collective::reduce, direct, 2);
  group.plans[0].steps[0].from = output(0);
  EXPECT_TRUE(caught(group, "reads uninitialised output chunk 0"));
}

TEST(Verifier, CatchesConflictsWithinARound) {
  GroupPlans read_and_write = sound(Collective::all_reduce, two_shot, 2);
  read_and_write.plans[0].round_ends = {4};
  EXPECT_TRUE(caught(read_and_write, "conflicts within its round"));
  GroupPlans two_writes = sound(Collective::gather, direct, 3);
  two_writes.plans[0].steps[1].to = two_writes.plans[0].steps[0].to;
  EXPECT_TRUE(caught(two_writes, "conflicts within its round"));
}

TEST(Verifier, CatchesAConflictThatOnlyAliasingMakes) {
  GroupPlans group = sound(Collective::all_reduce, direct, 2);
  group.roles[1].in_place = true;
  EXPECT_TRUE(caught(group, "of rank 1 conflicts within its round"));
}

TEST(Verifier, CatchesAClobberedInput) {
  GroupPlans written = sound(Collective::all_reduce, direct, 2);
  append_round(written.plans[0], {.action = Action::copy, .from = output(0), .to = input(0)});
  EXPECT_TRUE(caught(written, "writes input chunk 0"));
  GroupPlans stale = sound(Collective::all_reduce, direct, 2, InPlace::all);
  append_round(stale.plans[0], {.action = Action::copy, .from = input(0), .to = scratch(0)});
  EXPECT_TRUE(caught(stale, "after the output has overwritten it"));
}

TEST(Verifier, CatchesTheUseOfABufferThatOnlyTheRootHas) {
  GroupPlans reducing = sound(Collective::reduce, direct, 2);
  append_round(reducing.plans[1], {.action = Action::copy, .from = input(0), .to = output(0)});
  EXPECT_TRUE(caught(reducing, "out of bounds"));
  GroupPlans scattering = sound(Collective::scatter, direct, 2);
  append_round(scattering.plans[1], {.action = Action::copy, .from = input(1), .to = output(0)});
  EXPECT_TRUE(caught(scattering, "out of bounds"));
}

TEST(Verifier, CatchesScratchBeyondEitherBound) {
  GroupPlans group = sound(Collective::all_reduce, direct, 4);
  --group.plans[3].scratch_chunks;
  EXPECT_TRUE(caught(group, "out of bounds"));
  --group.choice.scratch_chunks;
  EXPECT_TRUE(caught(group, "but the choice allows 2"));
}

TEST(Verifier, CatchesMessagesThatDoNotMatch) {
  GroupPlans group = sound(Collective::all_gather, star, 3);
  group.plans[1].steps.back().run = 2;
  EXPECT_TRUE(caught(group, "expects a run of 2, but gets 3"));
  drop_last_step(group.plans[1]);
  EXPECT_TRUE(caught(group, "no matching receive on rank 1"));
  drop_last_step(group.plans[0]);
  EXPECT_TRUE(caught(group, "no matching send on rank 0"));
}

TEST(Verifier, CatchesANetworkStepWithoutItsMatch) {
  const Shape shape = hosts_of(1, 3);
  const Query query{.collective = Collective::all_reduce, .bytes = 64, .forced = in_network, .network_reduces = true};
  const GroupPlans good(query, choose(query, shape, {.in_network = {.rails = 1}}), shape);
  ASSERT_EQ(good.fault(), "");
  GroupPlans missing = good;
  drop_last_step(missing.plans[2]);
  EXPECT_EQ(missing.fault(), "Step 0 (network_reduce) of rank 0 has no matching step on rank 2.");
  GroupPlans bypassed = good;
  bypassed.plans[1].steps[0].peer = 0;
  EXPECT_TRUE(caught(bypassed, "of rank 2 has no matching step on rank 0"));
}

TEST(Verifier, CatchesADeadlockThatBufferingWouldHide) {
  GroupPlans group = sound(Collective::all_reduce, direct, 2);
  group.plans[0].round_ends = {1, 2};
  EXPECT_EQ(group.fault(), "");
  group.plans[1].round_ends = {1, 2};
  EXPECT_TRUE(caught(group, "deadlock"));
}

TEST(Verifier, CatchesABarrierThatLetsARankOutEarly) {
  GroupPlans group = sound(Collective::barrier, star, 3);
  group.plans[0].round_ends = {4};
  EXPECT_TRUE(caught(group, "Rank 1 may leave the barrier before rank 2 enters"));
}

TEST(Verifier, CatchesStepsThatAnUnevenCallCannotRun) {
  GroupPlans runs = sound(Collective::all_gather, star, 3);
  runs.query.uneven = true;
  EXPECT_TRUE(caught(runs, "run of blocks in an uneven call"));
  GroupPlans forwarding = sound(Collective::all_to_all, bruck, 3);
  forwarding.query.uneven = true;
  EXPECT_TRUE(caught(forwarding, "length only other ranks know"));
}

TEST(Verifier, CatchesMalformedPlans) {
  const GroupPlans good = sound(Collective::all_reduce, direct, 3);
  const auto broken = [&](void (*change)(Plan&)) {
    GroupPlans group = good;
    change(group.plans[1]);
    return group;
  };
  EXPECT_TRUE(caught(broken([](Plan& plan) { plan.round_ends.pop_back(); }), "do not cover its steps"));
  EXPECT_TRUE(caught(broken([](Plan& plan) { plan.chunk_count = 2; }), "chunk_count 2"));
  EXPECT_TRUE(caught(broken([](Plan& plan) { plan.steps[0].peer = 1; }), "no other rank"));
  EXPECT_TRUE(caught(broken([](Plan& plan) { plan.steps[0].peer = 3; }), "no other rank"));
  EXPECT_TRUE(caught(broken([](Plan& plan) { plan.steps[0].run = 0; }), "empty run"));
  EXPECT_TRUE(caught(broken([](Plan& plan) { plan.operands.pop_back(); }), "outside Plan::operands"));
  EXPECT_TRUE(verify(good.query, good.choice, good.roles, {}).has_value());
}

}  // namespace
}  // namespace tutti::plan
