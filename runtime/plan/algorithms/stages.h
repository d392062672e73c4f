// Stages that several algorithms share, each with its cost. A stage lives in the file of the algorithm that it is
// named under. Only members of the team call it; its first steps join the current round, and it ends its last round.
#pragma once

#include "plan/recipe.h"
#include "plan/team.h"

namespace tutti::plan {

// ---- direct ----

// Each other rank sends its own chunk of the output, or gets its own chunk of the input. The round stays open.
void receive_every_block(Builder& plan);
void send_every_block(Builder& plan);
// Combines `own` with a message from every other member, in the team's order. `to` may be scratch(0).
// `to_is_busy` says that the current round reads `to`.
void reduce_from_all(Builder& plan, const Team& team, Chunk own, Chunk to, Run run, bool to_is_busy = false);
// The scratch chunks that it needs when `to` is free. Each costs a copy that recv_reduce would have saved.
inline double staged_chunks(const Estimate& cost, double members) {
  return members > 2 ? members - 1 : cost.landing(members - 1);
}
// Every rank exchanges a chunk with every other, and reduces or copies that many.
void estimate_exchange(Estimate& cost, double reduced, double copied);

// ---- star: the hub is the team's first member ----

// Leaves the sum in the hub's output(0).
void star_reduce(Builder& plan, const Team& team);
// Leaves every member's block in the hub's output.
void star_gather(Builder& plan, const Team& team);
// The hub hears from every member, without data.
void star_arrive(Builder& plan, const Team& team);
// Sends a run of the hub's output to every member's.
void star_spread(Builder& plan, const Team& team, Run run = {});

// ---- recursive_doubling ----

// Leaves the sum of the members' `own` chunks in every output(0). Uses scratch(0).
void doubling_all_reduce(Builder& plan, const Team& team, Chunk own);
void estimate_doubling_all_reduce(Estimate& cost, bool between_hosts);
void disseminate(Builder& plan, const Team& team);
void estimate_dissemination(Estimate& cost, bool between_hosts);

// ---- halving_doubling ----

// Reduces the members' blocks, which are in `source` in rank order, and sends or copies each to its rank's output.
void halving_reduce_scatter(Builder& plan, const Team& team, Buffer source);
// Its last round: each block that the member stands for goes from sum_of(block) to its rank's output.
void hand_out_blocks(Builder& plan, const Team& team, const std::function<Chunk(int)>& sum_of);
void estimate_halving_reduce_scatter(Estimate& cost, bool between_hosts);

// ---- bruck ----

// Each member starts with the blocks that it stands for, and ends with all of them.
void bruck_all_gather(Builder& plan, const Team& team);
void estimate_bruck_all_gather(Estimate& cost, bool between_hosts);
// Its mirror, with the contract of halving_reduce_scatter() and no fold.
void bruck_reduce_scatter(Builder& plan, const Team& team, Buffer source);
void estimate_bruck_reduce_scatter(Estimate& cost, bool between_hosts);
// One and then the other, on a chunk for each member from `first_chunk` on: from `source` to every member's output.
void bruck_all_reduce(Builder& plan, const Team& team, Buffer source, int first_chunk);
// Between hosts, `rails` teams do so side by side.
void estimate_bruck_all_reduce(Estimate& cost, bool between_hosts, int rails = 1);
// Where a rank of an all_gather sends blocks from. Its own comes from the input, so the copy of it delays nothing.
inline Chunk gathered(const Builder& plan, Run run) {
  return run.first == plan.rank && run.count == 1 ? input(0) : output(run.first);
}

// ---- ring ----

// With the contracts of bruck_all_gather() and bruck_reduce_scatter(). The second needs scratch for every block.
void ring_all_gather(Builder& plan, const Team& team);
void ring_reduce_scatter(Builder& plan, const Team& team, Buffer source);
// Member i owns the i-th run of `share.count` chunks from `share.first` on. The first leaves the sum of each run in its
// owner's output, and returns the buffer that holds it: `source`, in a team of one.
Buffer ring_reduce_shares(Builder& plan, const Team& team, Buffer source, Run share);
void ring_spread_shares(Builder& plan, const Team& team, Run share);

// ---- two_level_ring: a rail is the ranks that have the same place in their hosts' rings ----

// Each member stands for its host. The rail must be one that every host has.
Team along_rail(const Builder& plan, int rail);
// A whole all_reduce, around a stage with the contract of bruck_all_reduce() that each rail runs.
using AllReduceStage = void (*)(Builder& plan, const Team& team, Buffer source, int first_chunk);
void all_reduce_on_rails(Builder& plan, AllReduceStage across_hosts);
// All but that stage. Returns the number of rails.
int estimate_around_rails(Estimate& cost, double scratch_chunks = 0);

// ---- tree ----

// The builder's place in a tree. The root has the sum of chunk c at tick c.
struct TreeNode {
  int parent = -1;
  std::vector<Team::Member> children;  // With the terms of their subtrees, in the order in which they are added.
  int up_tick = 0;                     // When chunk 0 leaves for the parent,
  int down_tick = 0;                   // and when it leaves for the children.
};

// Every subtree is a range of the team, with its root first. A fan-out of 1 makes a chain.
TreeNode tree_node(const Team& team, int place, int fan_out);
enum class Flow { up, down, up_and_down };
// A reduce, a broadcast or an all_reduce, through several trees at once. Each carries Builder::pipeline_depth chunks.
void pipeline_through(Builder& plan, std::span<const TreeNode> nodes, Flow flow);
inline void pipeline_through(Builder& plan, const TreeNode& node, Flow flow) {
  pipeline_through(plan, {&node, 1}, flow);
}

struct TreeSize {
  int height;
  int remote_hops;  // Of the longest path.
  int fan_out;
  int network_fan_out;  // The most edges that cross one host's network link in one direction.
};
void estimate_pipeline(Estimate& cost, const TreeSize& tree, Flow flow);

// The members of a logarithmic stage, for its cost: all ranks, or one leader for each host.
struct Level {
  Level(const Estimate& estimate, bool between_hosts)
      : cost(estimate), of_hosts(between_hosts), members(between_hosts ? estimate.hosts : estimate.size) {}

  const Estimate& cost;
  bool of_hosts;
  int members;

  // The phase with its place on the network filled in, for members that are `distance` apart.
  Phase at(int distance, Phase phase) const {
    phase.remote = of_hosts ? 1 : cost.remote_at(distance);
    phase.sharers = of_hosts ? 1 : cost.per_host;
    if (phase.ranks == 0) phase.ranks = members;
    return phase;
  }
  // One message within each pair of a Fold.
  Phase fold(double chunks, double reduced) const {
    const double pairs = Fold(members).pairs;
    return at(1, {.times = pairs > 0 ? 1.0 : 0.0, .sends = 0, .chunks = chunks, .reduced = reduced, .ranks = pairs});
  }
};

}  // namespace tutti::plan
