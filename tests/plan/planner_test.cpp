// The cost model picks what is known to suit each setting, and the planner keeps its contract.
#include <gtest/gtest.h>

#include <set>
#include <stdexcept>

#include "plan/boards.h"
#include "plan/group_plans.h"

namespace tutti::plan {
namespace {

using enum Collective;

constexpr size_t large = 64 << 20;
constexpr Machine crowded{.ranks_per_core = 4};

std::string_view picked(Collective collective, size_t bytes, const Shape& shape, const Machine& machine = {}) {
  return name(choose({collective, bytes}, shape, machine).algorithm);
}

GroupPlans chosen_plans(Collective collective, size_t bytes, const Shape& shape, const Machine& machine = {}) {
  const Query query{collective, bytes};
  return {query, choose(query, shape, machine), shape};
}

size_t most_peers(const GroupPlans& group) {
  size_t most = 0;
  for (const Plan& plan : group.plans) {
    std::set<int> peers;
    for (const Step& step : plan.steps) peers.insert(step.peer);
    peers.erase(-1);
    most = std::max(most, peers.size());
  }
  return most;
}

TEST(CostModel, TwoRanksReduceInOneRoundWhenSmallAndTwoWhenLarge) {
  for (const Shape& shape : {one_host(2), hosts_of(1, 2)}) {
    EXPECT_EQ(picked(all_reduce, 8, shape), "direct");
    const GroupPlans group = chosen_plans(all_reduce, large, shape);
    EXPECT_EQ(group.plans[0].round_ends.size(), 2u);
    EXPECT_EQ(group.choice.scratch_chunks, 0u);
  }
}

TEST(CostModel, TwoRanksDoAllOtherExchangesInOneRound) {
  for (const Shape& shape : {one_host(2), hosts_of(1, 2)}) {
    for (const Collective collective : {broadcast, all_gather, reduce_scatter, all_to_all, gather, scatter, barrier}) {
      for (size_t bytes = 1; bytes <= large; bytes *= 4)
        EXPECT_EQ(picked(collective, bytes, shape), "direct") << name(collective) << " " << bytes;
    }
  }
}

TEST(CostModel, SharedCoresTakeAStarWhenSmallAndTheLeastTrafficWhenLarge) {
  EXPECT_EQ(picked(all_reduce, 8, one_host(8), crowded), "star");
  EXPECT_EQ(picked(barrier, 0, one_host(8), crowded), "star");
  const GroupPlans group = chosen_plans(all_reduce, large, one_host(8), crowded);
  uint32_t chunks_sent = 0;
  for (const Plan& plan : group.plans) {
    for (const Step& step : plan.steps) chunks_sent += step.action == Action::send ? step.run : 0;
  }
  EXPECT_EQ(chunks_sent, 2 * (8 - 1) * group.plans[0].chunk_count);  // The lower bound of an all-reduce.
}

TEST(CostModel, ClustersCrossTheNetworkSparingly) {
  EXPECT_EQ(picked(all_reduce, 8, hosts_of(8, 64)), "two_level");
  EXPECT_EQ(picked(barrier, 0, hosts_of(8, 64)), "two_level");
  const std::string_view when_large = picked(all_reduce, large, hosts_of(8, 64));
  EXPECT_TRUE(when_large == "two_level_ring" || when_large == "two_level_bruck" || when_large == "ring") << when_large;
  EXPECT_EQ(picked(broadcast, large, hosts_of(1, 8)), "ring");
  EXPECT_EQ(picked(broadcast, large, hosts_of(1, 64)), "double_tree");
  EXPECT_EQ(picked(all_to_all, 8, hosts_of(1, 64)), "bruck");
  EXPECT_NE(picked(all_to_all, 1 << 20, hosts_of(1, 64)), "bruck");
}

TEST(CostModel, HostsThatShareCoresSendFewerMessages) {
  const auto messages_on = [](double ranks_per_core) {
    const Shape shape = hosts_of(1, 7);
    Machine machine{.ranks_per_core = ranks_per_core};
    machine.remote.ns_per_byte = 8;
    const Plan plan = build(all_gather, choose({all_gather, 9000}, shape, machine), shape, {});
    return std::ranges::count(plan.steps, Action::send, &Step::action);
  };
  EXPECT_EQ(messages_on(1), 6);
  EXPECT_LT(messages_on(3.5), 6);
}

TEST(CostModel, ScansDoubleWhenShortAndFormAChainWhenLong) {
  for (const Collective collective : {scan, exclusive_scan}) {
    EXPECT_EQ(picked(collective, 8, hosts_of(1, 64)), "recursive_doubling");
    EXPECT_EQ(picked(collective, large, hosts_of(1, 16)), "ring");
    EXPECT_EQ(picked(collective, large, one_host(8)), "ring");
  }
}

TEST(CostModel, AReducerForEachHostMovesTheBufferOverALinkOnce) {
  const Machine machine{.in_network = {.rails = 1, .servers = 4}};
  const Choice choice =
      choose({.collective = all_reduce, .bytes = large, .network_reduces = true}, hosts_of(1, 4), machine);
  EXPECT_EQ(choice.algorithm, Algorithm::in_network);
  EXPECT_NEAR(choice.predicted_ns / (large * machine.remote.ns_per_byte), 1, 0.05);
}

TEST(CostModel, LargeGroupsOpenFewLinks) {
  for (const Shape& shape : {hosts_of(1, 128), hosts_of(8, 128)}) {
    for (const Collective collective : {all_reduce, reduce, broadcast, all_gather, reduce_scatter, barrier}) {
      for (const size_t bytes : {size_t{8}, size_t{64} << 10, large}) {
        const GroupPlans group = chosen_plans(collective, bytes, shape);
        EXPECT_LE(most_peers(group), 32u) << name(group.choice.algorithm) << " " << name(collective) << " " << bytes;
      }
    }
  }
}

TEST(CostModel, NoAllReduceBeatsTheNetworkLinkThatAHostShares) {
  const Machine machine;
  // Each of four hosts must send 2 * 3/4 of the buffer.
  const double bound_ns = 1.5 * large * machine.remote.ns_per_byte;
  for (const Choice& choice : candidates({all_reduce, large}, hosts_of(4, 16), machine)) {
    EXPECT_GE(choice.predicted_ns, bound_ns) << name(choice.algorithm);
  }
}

TEST(CostModel, MoreBytesAndFewerCoresTakeLonger) {
  for (const Shape& shape : {one_host(2), one_host(7), hosts_of(3, 20)}) {
    for (const Collective collective :
         {all_reduce, reduce, broadcast, all_gather, reduce_scatter, all_to_all, gather}) {
      double smaller_ns = 0;
      for (size_t bytes = 1; bytes <= size_t{1} << 40; bytes *= 8) {
        const double ns = choose({collective, bytes}, shape, {}).predicted_ns;
        // Short messages may pass entirely while the CPU works on others.
        EXPECT_TRUE(bytes < 4096 ? ns >= smaller_ns : ns > smaller_ns) << name(collective) << " " << bytes;
        EXPECT_GT(choose({collective, bytes}, shape, crowded).predicted_ns, ns);
        smaller_ns = ns;
      }
    }
  }
}

TEST(Planner, ChoosesTheFirstOfItsSortedCandidates) {
  for (const Shape& shape : {one_host(1), one_host(6), hosts_of(4, 30), hosts_of(8, 100'000)}) {
    for (const Collective collective : all_collectives) {
      const Query query{collective, 4096};
      const std::vector<Choice> all = candidates(query, shape, {});
      ASSERT_FALSE(all.empty());
      EXPECT_EQ(choose(query, shape, {}).algorithm, all[0].algorithm);
      for (size_t i = 1; i < all.size(); ++i)
        EXPECT_TRUE(all[i - 1].predicted_ns <= all[i].predicted_ns || all[i].steps > most_preferred_steps);
    }
  }
}

TEST(Planner, TheShortcutForTwoRanksMissesNothingFaster) {
  for (const Shape& shape : {one_host(2), hosts_of(1, 2)}) {
    for (const Collective collective : all_collectives) {
      for (size_t bytes = 1; bytes <= large; bytes *= 4) {
        const Query query{collective, bytes};
        EXPECT_LE(choose(query, shape, {}).predicted_ns, 1.01 * candidates(query, shape, {})[0].predicted_ns)
            << name(collective) << " " << bytes;
      }
    }
  }
}

TEST(Planner, TakesAForcedAlgorithmWhereverItCanServe) {
  const Shape shape = one_host(4);
  EXPECT_EQ(choose({.collective = all_reduce, .forced = Algorithm::tree}, shape, {}).algorithm, Algorithm::tree);
  EXPECT_NE(choose({.collective = all_reduce, .forced = Algorithm::pairwise}, shape, {}).algorithm,
            Algorithm::pairwise);
  EXPECT_NE(choose({.collective = all_reduce, .reproducible = true, .forced = Algorithm::ring}, shape, {}).algorithm,
            Algorithm::ring);
  EXPECT_EQ(choose({.collective = all_to_all, .uneven = true, .forced = Algorithm::direct}, shape, {}).algorithm,
            Algorithm::pairwise);
  EXPECT_EQ(choose({.collective = scan, .forced = Algorithm::tree}, shape, {}).algorithm,
            choose({scan}, shape, {}).algorithm);
  EXPECT_NE(
      choose({.collective = all_reduce, .forced = Algorithm::ring, .op = Operator::user_ordered}, shape, {}).algorithm,
      Algorithm::ring);
}

TEST(Planner, ScansAndUserOperatorsNeverRunOnBoards) {
  const Shape shape = one_host(4);
  for (const auto& [collective, algorithm] :
       {std::pair{all_reduce, Algorithm::two_shot}, {reduce_scatter, Algorithm::direct}}) {
    EXPECT_TRUE(runs_on_boards({collective, large}, algorithm, shape, {}));
    for (const Operator op : user_operators)
      EXPECT_FALSE(runs_on_boards({.collective = collective, .bytes = large, .op = op}, algorithm, shape, {}));
  }
  for (const Collective collective : {scan, exclusive_scan})
    EXPECT_FALSE(runs_on_boards({collective, large}, Algorithm::direct, shape, {}));
}

TEST(Planner, NamesParseBack) {
  for (const Algorithm algorithm : all_algorithms()) EXPECT_EQ(parse_algorithm(name(algorithm)), algorithm);
  EXPECT_EQ(parse_algorithm("rings"), std::nullopt);
}

TEST(Planner, ShapeNumbersHostsByTheirFirstRanks) {
  const Shape shape(std::vector{9, -4, 9, 9, 2});
  EXPECT_EQ(shape.host_count(), 3);
  EXPECT_EQ(shape.host_of(4), 2);
  EXPECT_EQ(std::vector(shape.ranks_on(0).begin(), shape.ranks_on(0).end()), (std::vector{0, 2, 3}));
  EXPECT_EQ(shape.fewest_on_a_host(), 1);
  EXPECT_EQ(shape.most_on_a_host(), 3);
  EXPECT_FALSE(shape.consecutive());
  EXPECT_TRUE(hosts_of(2, 5).consecutive());
}

TEST(Planner, ShapeKeepsOnlyTablesThatAreNotImplied) {
  EXPECT_EQ(hosts_of(8, 4096).table_bytes(), 0u);
  EXPECT_EQ(Shape(std::vector{5, 5, 2, 2}, std::vector{0, 1, 0, 1}).table_bytes(), 0u);
  EXPECT_EQ(hosts_of(8, 4095).table_bytes(), (512 + 1) * sizeof(int));
}

TEST(Planner, RefusesWhatItCannotBuild) {
  const Shape shape = one_host(3);
  EXPECT_THROW(build(gather, {.algorithm = Algorithm::ring}, shape, {}), std::invalid_argument);
  EXPECT_THROW(build(gather, {}, shape, {.rank = 3}), std::invalid_argument);
  EXPECT_THROW(build(gather, {}, shape, {.root = -1}), std::invalid_argument);
  EXPECT_THROW(build(reduce, {.algorithm = Algorithm::tree, .pipeline_depth = 0}, shape, {}), std::invalid_argument);
  EXPECT_THROW(build(reduce, {.algorithm = Algorithm::ring, .op = Operator::user_ordered}, shape, {}),
               std::invalid_argument);
  EXPECT_THROW(Shape(std::vector<int>{}), std::invalid_argument);
}

}  // namespace
}  // namespace tutti::plan
