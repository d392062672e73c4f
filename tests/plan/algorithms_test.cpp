// Every algorithm passes the verifier, and has the form that makes it fast.
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>

#include "plan/group_plans.h"

namespace tutti::plan {
namespace {

constexpr int layout_count = 8;
constexpr InPlace in_place_modes[] = {InPlace::none, InPlace::all, InPlace::mixed};
// Lengths that give pipelines of one chunk, a few, and many.
constexpr size_t lengths[] = {8, 200'000, 64'000'000};

Shape layout(int kind, int size) {
  std::mt19937 random(size);
  std::vector<int> hosts(size), ring_places;
  for (int rank = 0, host = 0; rank < size; ++rank) {
    host += random() % 4 == 0;
    // One host; a host for each rank; even; interleaved; uneven; uneven and scattered. Then one host and
    // scattered hosts again, with shuffled rings.
    const int scattered = static_cast<int>(random() % 7);
    const int choices[layout_count] = {7, -rank, rank / 4, rank % 3, host, scattered, 7, scattered % 3};
    hosts[rank] = choices[kind];
    if (kind >= 6) ring_places.push_back(static_cast<int>(random() % size));
  }
  return Shape(hosts, ring_places);
}

bool has_root(Collective collective) {
  return collective == Collective::reduce || collective == Collective::broadcast || collective == Collective::gather ||
         collective == Collective::scatter;
}

void verify_candidates(const Query& query, int kind, int size, int root, InPlace in_place) {
  const Shape shape = layout(kind, size);
  Query with_network = query;
  with_network.network_reduces = true;
  std::vector<Choice> choices = candidates(with_network, shape, {.in_network = {.rails = 1 + size % 4}});
  Query on_rails = query;
  on_rails.forced = Algorithm::rails;
  if (const Choice forced = choose(on_rails, shape, {}); forced.algorithm == Algorithm::rails)
    choices.push_back(forced);
  for (const Choice& choice : choices) {
    ASSERT_EQ(GroupPlans(query, choice, shape, root, in_place).fault(), "")
        << name(choice.algorithm) << " " << name(query.collective) << ", " << size << " ranks, layout " << kind
        << ", root " << root << ", in-place mode " << static_cast<int>(in_place) << ", depth " << choice.pipeline_depth
        << ", operator " << static_cast<int>(query.op);
  }
}

void verify_every_combination(int first_size, int last_size, Operator op = Operator::built_in) {
  for (int size = first_size; size <= last_size; ++size) {
    for (const Collective collective : all_collectives) {
      if (op != Operator::built_in && !reduces(collective)) continue;
      const std::set<int> roots = has_root(collective) ? std::set{0, size / 3, size / 2, size - 1} : std::set{0};
      const bool pipelines = cuts_buffers(collective);
      for (int kind = 0; kind < layout_count; ++kind) {
        for (const int root : roots) {
          for (const InPlace in_place : in_place_modes) {
            for (const size_t bytes : std::span(lengths).first(pipelines ? 3 : 1)) {
              ASSERT_NO_FATAL_FAILURE(
                  verify_candidates({.collective = collective, .bytes = bytes, .op = op}, kind, size, root, in_place));
            }
          }
        }
      }
    }
  }
}

TEST(Algorithms, SmallGroupsAreRightInEveryCombination) { verify_every_combination(1, 7); }

TEST(SlowAlgorithms, LargeGroupsAreRightInEveryCombination) { verify_every_combination(8, 64); }

TEST(Algorithms, UserOperatorsAreRightInEveryCombination) {
  for (const Operator op : user_operators) verify_every_combination(1, 7, op);
}

TEST(SlowAlgorithms, UserOperatorsAreRightInLargeGroups) {
  for (const Operator op : user_operators) verify_every_combination(8, 64, op);
}

TEST(Algorithms, LargeGroupsAreRightOnEveryLayout) {
  std::mt19937 random(1);
  for (const int size : {8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 21, 27, 32, 33, 64}) {
    for (const Collective collective : all_collectives) {
      for (int kind = 0; kind < layout_count; ++kind) {
        Query query{collective, lengths[random() % 3]};
        const int root = static_cast<int>(random() % size);
        ASSERT_NO_FATAL_FAILURE(verify_candidates(query, kind, size, root, in_place_modes[random() % 3]));
        if (!reduces(collective)) continue;
        query.op = user_operators[random() % 2];
        ASSERT_NO_FATAL_FAILURE(verify_candidates(query, kind, size, root, in_place_modes[random() % 3]));
      }
    }
  }
}

TEST(Algorithms, UnevenAndReproducibleCallsKeepTheirPromises) {
  for (const int size : {1, 2, 3, 4, 5, 7, 8, 12, 33}) {
    for (const Collective collective : all_collectives) {
      const bool has_blocks = !cuts_buffers(collective) && collective != Collective::barrier;
      for (const InPlace in_place : in_place_modes) {
        for (const auto& [uneven, reproducible] : {std::pair{has_blocks, false}, {false, true}, {has_blocks, true}}) {
          Query query{.collective = collective, .uneven = uneven, .reproducible = reproducible};
          ASSERT_NO_FATAL_FAILURE(verify_candidates(query, 5, size, size / 2, in_place));
          ASSERT_NO_FATAL_FAILURE(verify_candidates(query, 7, size, size / 2, in_place));
          for (const Operator op : user_operators) {
            query.op = op;
            ASSERT_NO_FATAL_FAILURE(verify_candidates(query, 5, size, size / 2, in_place));
          }
        }
      }
    }
  }
}

std::string offered(const Query& query) {
  std::set<std::string_view> names;
  for (const Choice& choice : candidates(query, layout(2, 12), {})) names.insert(name(choice.algorithm));
  std::string text;
  for (const std::string_view one : names) text.append(text.empty() ? "" : " ").append(one);
  return text;
}

TEST(Algorithms, EachCollectiveOffersTheDocumentedOnes) {
  using enum Collective;
  EXPECT_EQ(offered({all_reduce}),
            "bruck direct double_tree halving_doubling recursive_doubling ring star tree two_level two_level_bruck "
            "two_level_ring two_shot");
  EXPECT_EQ(offered({reduce}), "direct double_tree ring tree two_level two_shot");
  EXPECT_EQ(offered({broadcast}), "direct double_tree ring tree two_level two_shot");
  EXPECT_EQ(offered({all_gather}), "bruck direct recursive_doubling ring star tree two_level");
  EXPECT_EQ(offered({reduce_scatter}), "bruck direct halving_doubling pairwise ring star two_level");
  EXPECT_EQ(offered({all_to_all}), "bruck direct pairwise");
  EXPECT_EQ(offered({gather}), "direct tree");
  EXPECT_EQ(offered({scatter}), "direct tree");
  EXPECT_EQ(offered({barrier}), "direct recursive_doubling star two_level");
  EXPECT_EQ(offered({.collective = all_reduce, .reproducible = true}), "direct star two_shot");
  EXPECT_EQ(offered({.collective = all_gather, .uneven = true}), "direct ring");
  EXPECT_EQ(offered({.collective = reduce_scatter, .uneven = true}), "direct pairwise ring");
  EXPECT_EQ(offered({.collective = all_to_all, .uneven = true}), "pairwise");
  EXPECT_EQ(offered({.collective = gather, .uneven = true}), "direct");
  EXPECT_EQ(offered({.collective = scatter, .uneven = true}), "direct");
  for (const Collective collective : {scan, exclusive_scan}) {
    EXPECT_EQ(offered({collective}), "direct recursive_doubling ring");
    EXPECT_EQ(offered({.collective = collective, .reproducible = true}), "direct");
    EXPECT_EQ(offered({.collective = collective, .op = Operator::user_ordered}), "direct recursive_doubling ring");
  }
}

TEST(Algorithms, UserOperatorsAreOfferedTheDocumentedOnes) {
  using enum Collective;
  using enum Operator;
  EXPECT_EQ(offered({.collective = all_reduce, .op = user_commutative}),
            "direct halving_doubling recursive_doubling ring star tree two_level two_shot");
  EXPECT_EQ(offered({.collective = all_reduce, .op = user_ordered}),
            "direct halving_doubling recursive_doubling star two_shot");
  EXPECT_EQ(offered({.collective = reduce, .op = user_commutative}), "direct ring tree two_level two_shot");
  EXPECT_EQ(offered({.collective = reduce, .op = user_ordered}), "direct tree two_shot");
  EXPECT_EQ(offered({.collective = reduce_scatter, .op = user_commutative}), "bruck direct pairwise ring star");
  EXPECT_EQ(offered({.collective = reduce_scatter, .op = user_ordered}), "direct pairwise star");
  EXPECT_EQ(offered({.collective = reduce_scatter, .uneven = true, .op = user_ordered}), "direct pairwise");
  EXPECT_EQ(offered({.collective = broadcast, .op = user_ordered}), offered({broadcast}));
}

// Unused scratch would shorten the passes. The verifier checks the other direction.
TEST(Algorithms, ChoicesAskForNoScratchThatNobodyUses) {
  for (int size = 1; size <= 17; ++size) {
    const Shape shape = one_host(size);
    for (const Collective collective : all_collectives) {
      for (const Operator op : {Operator::built_in, Operator::user_commutative, Operator::user_ordered}) {
        const Query query{.collective = collective, .bytes = 1 << 20, .op = op};
        for (const Choice& choice : candidates(query, shape, {})) {
          // A tree of few ranks has no inner node with two children, but its bound allows for one.
          if ((choice.algorithm == Algorithm::tree || choice.algorithm == Algorithm::double_tree) && size < 6) continue;
          const uint32_t used = std::max(GroupPlans(query, choice, shape, 0, InPlace::all).most_scratch(),
                                         GroupPlans(query, choice, shape, size - 1).most_scratch());
          EXPECT_EQ(choice.scratch_chunks, used) << name(choice.algorithm) << " " << name(collective) << " " << size
                                                 << ", operator " << static_cast<int>(op);
        }
      }
    }
  }
}

// Such as "send recv_reduce | send recv".
std::string outline(const Plan& plan) {
  constexpr const char* actions[] = {"send", "recv", "recv_reduce", "copy", "reduce"};
  std::string text;
  for (uint32_t i = 0; i < plan.steps.size(); ++i) {
    if (i > 0) text += std::count(plan.round_ends.begin(), plan.round_ends.end(), i) ? " | " : " ";
    text += actions[static_cast<int>(plan.steps[i].action)];
  }
  return text;
}

TEST(Algorithms, TwoRanksTakeTheFewestSteps) {
  const auto of = [](Collective collective, Algorithm algorithm, InPlace in_place = InPlace::none) {
    return outline(forced_plans(collective, algorithm, one_host(2), in_place).plans[0]);
  };
  using enum Algorithm;
  EXPECT_EQ(of(Collective::all_reduce, direct), "send recv_reduce");
  EXPECT_EQ(of(Collective::all_reduce, direct, InPlace::all), "send recv | reduce");
  for (const InPlace in_place : {InPlace::none, InPlace::all}) {
    for (const Algorithm algorithm : {two_shot, ring, halving_doubling}) {
      EXPECT_EQ(of(Collective::all_reduce, algorithm, in_place), "send recv_reduce | send recv");
    }
    EXPECT_EQ(of(Collective::reduce_scatter, direct, in_place), "send recv_reduce");
    EXPECT_EQ(of(Collective::reduce, direct, in_place), "recv_reduce");
  }
  EXPECT_EQ(of(Collective::all_gather, direct), "send recv copy");
  EXPECT_EQ(of(Collective::all_gather, direct, InPlace::all), "send recv");
  EXPECT_EQ(of(Collective::all_to_all, direct), "send recv copy");
  EXPECT_EQ(of(Collective::all_to_all, pairwise), "send recv copy");
  EXPECT_EQ(of(Collective::broadcast, direct), "send copy");
  EXPECT_EQ(of(Collective::broadcast, direct, InPlace::all), "send");
  EXPECT_EQ(of(Collective::scan, direct), "send reduce");
  EXPECT_EQ(of(Collective::exclusive_scan, direct), "send");
}

TEST(Algorithms, DirectExchangesStartWithDifferentPeers) {
  std::set<int> first_peers;
  for (const Plan& plan : forced_plans(Collective::all_to_all, Algorithm::direct, one_host(7)).plans) {
    first_peers.insert(plan.steps[0].peer);
  }
  EXPECT_EQ(first_peers.size(), 7u);
}

TEST(Algorithms, TreeComesDownWhileItGoesUp) {
  const GroupPlans group = forced_plans(Collective::all_reduce, Algorithm::tree, one_host(15), InPlace::none, 64 << 20);
  const uint32_t depth = group.choice.pipeline_depth;
  ASSERT_GE(depth, 32u);
  // One after the other, the two directions would take twice the depth.
  for (const Plan& plan : group.plans) EXPECT_LT(plan.round_ends.size(), depth + 12);
}

// The chunks that each rank sends to other hosts.
std::vector<uint32_t> chunks_across(const GroupPlans& group, const Shape& shape) {
  std::vector<uint32_t> chunks(shape.size());
  for (int rank = 0; rank < shape.size(); ++rank) {
    for (const Step& step : group.plans[rank].steps) {
      if (step.action == Action::send && shape.host_of(step.peer) != shape.host_of(rank)) chunks[rank] += step.run;
    }
  }
  return chunks;
}

// The most that any host sends to others, in buffers.
double busiest_link(const GroupPlans& group, const Shape& shape) {
  const std::vector<uint32_t> of_rank = chunks_across(group, shape);
  std::vector<uint32_t> of_host(shape.host_count());
  for (int rank = 0; rank < shape.size(); ++rank) of_host[shape.host_of(rank)] += of_rank[rank];
  return 1.0 * *std::max_element(of_host.begin(), of_host.end()) / group.plans[0].chunk_count;
}

TEST(Algorithms, DoubleTreeMakesEachHostAnInnerNodeAtMostOnce) {
  for (int hosts = 2; hosts <= 40; ++hosts) {
    for (const int per_host : {1, 3}) {
      const Shape shape = hosts_of(per_host, hosts * per_host);
      const auto load = [&](Collective collective) {
        return busiest_link(forced_plans(collective, Algorithm::double_tree, shape), shape);
      };
      // An inner node of both trees would send 3 buffers, or 2 in a broadcast.
      EXPECT_LE(load(Collective::all_reduce), 2) << hosts;
      EXPECT_EQ(load(Collective::broadcast), 1) << hosts;
    }
  }
}

TEST(Algorithms, BruckMovesTheBytesOfARingInLogarithmicRounds) {
  for (int size = 2; size <= 40; ++size) {
    const Shape shape = hosts_of(1, size);
    const auto rounds = static_cast<size_t>(std::ceil(std::log2(size)));
    for (const Collective collective : {Collective::all_gather, Collective::reduce_scatter, Collective::all_reduce}) {
      const uint32_t laps = collective == Collective::all_reduce ? 2 : 1;
      const GroupPlans group = forced_plans(collective, Algorithm::bruck, shape);
      EXPECT_EQ(chunks_across(group, shape), std::vector<uint32_t>(size, laps * (size - 1)));
      for (const Plan& plan : group.plans) EXPECT_EQ(plan.round_ends.size(), laps * rounds) << size;
    }
  }
}

TEST(Algorithms, GigabitLinksCarryTheLeastWhateverTheRanksPerHost) {
  Machine gigabit;
  gigabit.remote.ns_per_byte = 8;
  const std::vector<int> clusters[] = {{3, 1},          {8, 8, 4},          {1, 2, 3, 4},         {1, 1, 1, 1, 1},
                                       {2, 1, 2, 1, 1}, {4, 4, 4, 4, 4, 1}, {1, 1, 1, 1, 1, 1, 1}};
  for (const std::vector<int>& ranks_per_host : clusters) {
    std::vector<int> hosts;
    for (size_t host = 0; host < ranks_per_host.size(); ++host) hosts.insert(hosts.end(), ranks_per_host[host], host);
    const Shape shape(hosts);
    for (size_t bytes = 64 << 10; bytes <= 16 << 20; bytes *= 4) {
      const Query query{Collective::all_reduce, bytes};
      const GroupPlans group(query, choose(query, shape, gigabit), shape);
      EXPECT_DOUBLE_EQ(busiest_link(group, shape), 2.0 * (shape.host_count() - 1) / shape.host_count())
          << name(group.choice.algorithm) << ", " << shape.size() << " ranks, " << bytes << " bytes";
    }
  }
}

TEST(Algorithms, PairwiseTakesSeveralPeersInARound) {
  for (const int size : {2, 7, 8, 13}) {
    for (const InPlace in_place : in_place_modes) {
      const Choice choice{.algorithm = Algorithm::pairwise, .pipeline_depth = 4, .scratch_chunks = 4};
      EXPECT_EQ(GroupPlans({Collective::all_to_all}, choice, one_host(size), 0, in_place).fault(), "") << size;
    }
  }
}

TEST(Algorithms, TwoLevelRingSharesTheNetworkEqually) {
  const Shape shape = layout(3, 12);
  const GroupPlans group = forced_plans(Collective::all_reduce, Algorithm::two_level_ring, shape);
  EXPECT_EQ(chunks_across(group, shape), std::vector<uint32_t>(12, 2 * (3 - 1)));
}

TEST(Algorithms, RingsSendOnlyToTheirNeighboursByPlace) {
  // The ring is 3 0 4 1 2.
  const Shape shape(std::vector(5, 0), std::vector{1, 3, 7, 0, 2});
  const std::vector next{4, 2, 3, 0, 1};
  using enum Collective;
  std::vector groups{forced_plans(all_reduce, Algorithm::two_level_ring, shape)};
  for (const Collective collective : {all_reduce, all_gather, reduce_scatter, broadcast})
    groups.push_back(forced_plans(collective, Algorithm::ring, shape));
  for (const GroupPlans& group : groups) {
    for (int rank = 0; rank < shape.size(); ++rank) {
      for (const Step& step : group.plans[rank].steps)
        EXPECT_TRUE(step.action != Action::send || step.peer == next[rank]) << rank << " sends to " << step.peer;
    }
  }
}

TEST(Algorithms, RingLeavesEachInterleavedHostOnce) {
  const Shape shape = layout(3, 12);
  const std::vector<uint32_t> chunks =
      chunks_across(forced_plans(Collective::all_gather, Algorithm::ring, shape), shape);
  EXPECT_EQ(std::count(chunks.begin(), chunks.end(), 0u), 12 - 3);
}

}  // namespace
}  // namespace tutti::plan
