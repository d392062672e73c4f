// A pipelined binary tree for all_reduce, reduce and broadcast, and a binomial one for gather, scatter and all_gather.
//
// In the pipeline every message has a tick on a clock that all ranks share, and a rank's rounds are its ticks in
// order. Both ends of a message therefore reach it, and early chunks come down while later ones still go up.
#include <algorithm>

#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

bool is_chunk(const Builder& plan, int chunk) { return chunk >= 0 && chunk < plan.pipeline_depth; }

// The builder's node in one tree, and the chunks that are that tree's.
struct Lane {
  const TreeNode& node;
  int first_chunk;
  int first_scratch;
};

int sums_held(const Builder& plan, const TreeNode& node) {
  return node.children.empty() ? 0 : std::min(plan.pipeline_depth, static_cast<int>(node.children.size()) + 1);
}

// A chunk takes one child's sum in each tick, since two steps of a round may not write the same chunk.
void go_up(Builder& plan, const Lane& lane, int tick, bool has_output) {
  const TreeNode& node = lane.node;
  const int children = static_cast<int>(node.children.size());
  const auto sum_of = [&](int index) {
    return has_output ? output(lane.first_chunk + index) : scratch(lane.first_scratch + index % (children + 1));
  };
  if (const int index = tick - node.up_tick; node.parent >= 0 && is_chunk(plan, index)) {
    const int chunk = lane.first_chunk + index;
    plan.send(node.parent, children == 0 ? input(chunk) : sum_of(index), {chunk});
  }
  uint32_t terms = 1;
  for (int i = 0; i < children; ++i) {
    const Team::Member& child = node.children[i];
    if (const int index = tick - node.up_tick + children - i; is_chunk(plan, index)) {
      const int chunk = lane.first_chunk + index;
      plan.recv_reduce(child.rank, child.terms, {i == 0 ? input(chunk) : sum_of(index), terms}, sum_of(index), {chunk});
    }
    terms += child.terms;
  }
}

void go_down(Builder& plan, const Lane& lane, int tick, Buffer source) {
  const TreeNode& node = lane.node;
  const int index = tick - node.down_tick, chunk = lane.first_chunk + index;
  if (is_chunk(plan, index)) {
    for (const Team::Member& child : node.children) plan.send(child.rank, Chunk{source} + chunk, {chunk});
    plan.copy(Chunk{source} + chunk, output(chunk), {chunk});
  }
  if (node.parent >= 0 && is_chunk(plan, index + 1)) plan.recv(node.parent, output(chunk + 1), {chunk + 1});
}

void through_tree(Builder& plan, int root, Flow flow) {
  const Team team = in_host_order(plan, root);
  pipeline_through(plan, tree_node(team, team.me, 2), flow);
}

void all_reduce(Builder& plan) { through_tree(plan, 0, Flow::up_and_down); }

// The ranks below the root form one tree and those above it another, so every sum is of neighbouring ranks.
TreeNode node_in_rank_order(const Builder& plan) {
  const int below = plan.root, above = plan.size - plan.root - 1;
  TreeNode node;
  if (plan.rank == plan.root) {
    if (below > 0) node.children.push_back({0, static_cast<uint32_t>(below)});
    if (above > 0) node.children.push_back({plan.root + 1, static_cast<uint32_t>(above)});
    return node;
  }
  const bool is_below = plan.rank < plan.root;
  const int first = is_below ? 0 : plan.root + 1;
  const Team side{is_below ? below : above, plan.rank - first, [first](int place) { return first + place; }};
  node = tree_node(side, side.me, 2);
  if (node.parent < 0) node.parent = plan.root;
  node.up_tick -= is_below && above > 0 ? 2 : 1;
  return node;
}

void reduce(Builder& plan) {
  if (plan.op == Operator::user_ordered) return pipeline_through(plan, node_in_rank_order(plan), Flow::up);
  through_tree(plan, plan.root, Flow::up);
}

void broadcast(Builder& plan) { through_tree(plan, plan.root, Flow::down); }

// The holder of a range of blocks hands the half that it is not in to that half's first rank, again and again.
// Ranges never wrap, so each travels as one message whatever the root.
struct Branches {
  int parent = -1;
  Run own;                    // The blocks that pass through this rank.
  std::vector<Run> children;  // A child is the first rank of its run.
};

Branches branches_of(const Builder& plan, int root) {
  Branches branches{.own = {0, plan.size}};
  int holder = root;
  for (Run range = branches.own; range.count > 1;) {
    const Run low{range.first, range.count / 2}, high{range.first + low.count, range.count - low.count};
    const Run handed = holder < high.first ? high : low;
    if (holder == plan.rank) branches.children.push_back(handed);
    range = plan.rank < high.first ? low : high;
    if (range.first != handed.first) continue;
    if (handed.first == plan.rank) branches = {.parent = holder, .own = handed};
    holder = handed.first;
  }
  return branches;
}

void gather(Builder& plan) {
  const Branches branches = branches_of(plan, plan.root);
  if (branches.children.empty()) return plan.send(branches.parent, input(0), branches.own);
  const auto at = [&](int block) { return plan.rank == plan.root ? output(block) : scratch(block - plan.rank); };
  for (const Run child : branches.children) plan.recv(child.first, at(child.first), child);
  plan.copy(input(0), at(plan.rank), {plan.rank});
  plan.end_round();
  if (plan.rank != plan.root) plan.send(branches.parent, scratch(0), branches.own);
}

void scatter(Builder& plan) {
  const Branches branches = branches_of(plan, plan.root);
  if (branches.children.empty()) return plan.recv(branches.parent, output(0), branches.own);
  const auto at = [&](int block) { return plan.rank == plan.root ? input(block) : scratch(block - plan.rank); };
  if (plan.rank != plan.root) plan.recv(branches.parent, scratch(0), branches.own);
  plan.end_round();
  for (const Run child : branches.children) plan.send(child.first, at(child.first), child);
  plan.copy(at(plan.rank), output(0), {plan.rank});
}

// A gather, and then everything back down. It has the fewest messages of any way with few links.
void all_gather(Builder& plan) {
  const Branches branches = branches_of(plan, 0);
  const Run all{0, plan.size};
  for (const Run child : branches.children) plan.recv(child.first, output(child.first), child);
  if (!branches.children.empty()) plan.copy(input(0), output(plan.rank), {plan.rank});
  plan.end_round();
  if (branches.parent >= 0) {
    plan.send(branches.parent, gathered(plan, branches.own), branches.own);
    plan.end_round();
    plan.recv(branches.parent, output(0), all);
    plan.end_round();
  }
  for (const Run child : branches.children) plan.send(child.first, output(0), all);
}

TreeSize tree_size(const Estimate& cost) {
  const int height = static_cast<int>(std::bit_width(static_cast<unsigned>(cost.size))) - 1;
  // A host's ranks lie along a path of the tree, and each of them may have a child elsewhere.
  const int host_levels = static_cast<int>(std::bit_width(cost.hosts - 1u));
  const int crossing = std::min(cost.shape.most_on_a_host() + 1, host_levels);
  return {.height = height,
          .remote_hops = std::min(height, host_levels),
          .fan_out = std::min(2, cost.size - 1),
          .network_fan_out = std::min(crossing, cost.size - 1)};
}

void estimate_all_reduce(Estimate& cost) { estimate_pipeline(cost, tree_size(cost), Flow::up_and_down); }

void estimate_reduce(Estimate& cost) {
  TreeSize tree = tree_size(cost);
  if (cost.op == Operator::user_ordered) {
    tree.height = static_cast<int>(std::bit_width(cost.size - 1u));
    if (!cost.shape.consecutive()) {
      tree.remote_hops = tree.height;
      tree.network_fan_out = tree.fan_out * cost.shape.most_on_a_host();
    }
  }
  estimate_pipeline(cost, tree, Flow::up);
}

void estimate_broadcast(Estimate& cost) { estimate_pipeline(cost, tree_size(cost), Flow::down); }

// Each hop carries `chunks`, or with 0 the blocks of the branch below it.
void estimate_branches(Estimate& cost, double chunks) {
  for (int range = cost.size; range > 1; range = (range + 1) / 2) {
    const int half = range / 2;
    cost.add({.sends = 0,
              .chunks = chunks > 0 ? chunks : half,
              .remote = cost.remote_at(half),
              .sharers = chunks > 0 && !cost.shape.consecutive() ? cost.per_host : 1,
              .ranks = 1.0 * cost.size / range});
  }
}

void estimate_binomial(Estimate& cost) {
  cost.needs(cost.size > 2 ? (cost.size + 1) / 2 : 0);
  estimate_branches(cost, 0);
}

void estimate_all_gather(Estimate& cost) {
  estimate_branches(cost, 0);
  estimate_branches(cost, cost.size);
}

constexpr Recipe recipes[] = {
    {.collective = Collective::all_reduce,
     .build = all_reduce,
     .estimate = estimate_all_reduce,
     .op = Operator::user_commutative},
    {.collective = Collective::reduce, .build = reduce, .estimate = estimate_reduce, .op = Operator::user_ordered},
    {.collective = Collective::broadcast, .build = broadcast, .estimate = estimate_broadcast},
    {.collective = Collective::all_gather, .build = all_gather, .estimate = estimate_all_gather},
    {.collective = Collective::gather, .build = gather, .estimate = estimate_binomial},
    {.collective = Collective::scatter, .build = scatter, .estimate = estimate_binomial},
};

}  // namespace

TreeNode tree_node(const Team& team, int place, int fan_out) {
  TreeNode node;
  // Walks down from the root. The subtree in hand is the places from `top` up to `end`.
  for (int top = 0, end = team.size();;) {
    const int below = end - top - 1, children = std::min(fan_out, below);
    const auto start_of = [&](int child) { return top + 1 + below * child / children; };
    if (top == place) {
      for (int i = 0; i < children; ++i) {
        node.children.push_back({team.rank(start_of(i)), team.terms(start_of(i), start_of(i + 1) - start_of(i))});
      }
      return node;
    }
    int child = 0;
    while (start_of(child + 1) <= place) ++child;
    node.parent = team.rank(top);
    node.up_tick -= children - child;
    ++node.down_tick;
    end = start_of(child + 1);
    top = start_of(child);
  }
}

void pipeline_through(Builder& plan, std::span<const TreeNode> nodes, Flow flow) {
  plan.cut_into(static_cast<int>(nodes.size()) * plan.pipeline_depth);
  int first_tick = 0, end_tick = 0;
  for (const TreeNode& node : nodes) {
    first_tick = std::min(first_tick, node.up_tick - static_cast<int>(node.children.size()));
    end_tick = std::max(end_tick, node.down_tick + plan.pipeline_depth);
  }
  for (int tick = first_tick; tick < end_tick; ++tick) {
    int first_chunk = 0, first_scratch = 0;
    for (const TreeNode& node : nodes) {
      const Lane lane{node, first_chunk, first_scratch};
      const bool is_root = node.parent < 0;
      if (flow != Flow::down) go_up(plan, lane, tick, is_root || flow == Flow::up_and_down);
      if (flow != Flow::up) go_down(plan, lane, tick, is_root && flow == Flow::down ? Buffer::input : Buffer::output);
      first_chunk += plan.pipeline_depth;
      first_scratch += sums_held(plan, node);
    }
    plan.end_round();
  }
}

void estimate_pipeline(Estimate& cost, const TreeSize& tree, Flow flow) {
  const double up = flow == Flow::down ? 0 : 1, down = flow == Flow::up ? 0 : 1, fan_out = tree.fan_out;
  cost.keeps_its_flows();
  const int depth = cost.pipeline(flow == Flow::up_and_down ? 2 * tree.height : tree.height, 1);
  const bool forwards = tree.height > 1;
  const int sums = flow == Flow::up && forwards ? std::min(depth, tree.fan_out + 1) : 0;
  cost.needs(sums + cost.landing(std::min(depth, tree.fan_out)), depth);

  // Each round has the messages of the busiest rank; the network carries only those that cross hosts.
  const auto add = [&](Phase phase, double edges, bool is_remote) {
    const double messages = std::max(phase.sends, phase.receives);
    phase.remote = is_remote ? std::min(1.0, tree.network_fan_out / fan_out) : 0;
    phase.sharers = std::max(1.0, tree.network_fan_out / fan_out);
    phase.ranks = edges / messages;
    cost.add(phase);
  };
  // The first chunk makes its way hop by hop, and then one more arrives in each round.
  const double edges = cost.size - 1, level_edges = edges / tree.height;
  for (const bool is_remote : {false, true}) {
    const double hops = is_remote ? tree.remote_hops : tree.height - tree.remote_hops;
    add({.times = up * hops, .sends = 0, .receives = fan_out, .reduced = fan_out}, level_edges, is_remote);
    add({.times = down * hops, .sends = fan_out, .receives = 0}, level_edges, is_remote);
  }
  const double to_parent = forwards ? 1 : 0;
  add({.times = depth - 1.0,
       .sends = up * to_parent + down * fan_out,
       .receives = up * fan_out + down * to_parent,
       .reduced = up * fan_out},
      (up + down) * edges, cost.hosts > 1);
  cost.opens_links(tree.fan_out + 1);
  cost.takes_steps((up + down) * depth * (fan_out + 1));
}

std::span<const Recipe> tree_recipes() { return recipes; }

}  // namespace tutti::plan
