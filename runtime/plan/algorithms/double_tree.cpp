// Two pipelined binary trees that each carry half of the data. A member that is an inner node of one is a leaf of the
// other, so every link is busy in both directions and none carries more than the others.
//
// The members are the hosts, each with a binary tree of its ranks below its leader, or the ranks of a single host.
#include <algorithm>

#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

// Seats from 1 on, in order from left to right: the more often 2 divides a seat, the higher it is. Odd ones are leaves.
struct Subtree {
  int first;
  int last;

  bool empty() const { return first > last; }
  int seats() const { return last - first + 1; }
  int top() const { return first - 1 + static_cast<int>(std::bit_floor(static_cast<unsigned>(seats()))); }
  Subtree left() const { return {first, top() - 1}; }
  Subtree right() const { return {top() + 1, last}; }
};

// The second tree moves every member one seat along, which makes the inner nodes leaves. Where the collective has a
// root, it is the team's first member, and stands above both trees instead of in them.
TreeNode node_among(const Team& team, int tree, bool has_root) {
  const int above = has_root ? 1 : 0, seats = team.size() - above;
  const auto place_of = [&](int seat) { return above + (seat - 1 + seats - tree) % seats; };
  const auto child = [&](Subtree below) {
    const int first = place_of(below.first), unwrapped = std::min(below.seats(), team.size() - first);
    return Team::Member{team.rank(place_of(below.top())),
                        team.terms(first, unwrapped) + team.terms(above, below.seats() - unwrapped)};
  };
  Subtree subtree{1, seats};
  if (team.me < above) return {.children = {child(subtree)}};

  TreeNode node{.parent = has_root ? team.rank(0) : -1, .up_tick = -above, .down_tick = above};
  const int seat = (team.me - above + tree) % seats + 1;
  while (subtree.top() != seat) {
    const bool goes_left = seat < subtree.top();
    node.parent = team.rank(place_of(subtree.top()));
    node.up_tick -= goes_left && !subtree.right().empty() ? 2 : 1;
    ++node.down_tick;
    subtree = goes_left ? subtree.left() : subtree.right();
  }
  for (const Subtree below : {subtree.left(), subtree.right()}) {
    if (!below.empty()) node.children.push_back(child(below));
  }
  return node;
}

TreeNode node_of(const Builder& plan, int tree, Flow flow) {
  const bool has_root = flow != Flow::up_and_down;
  const int root = has_root ? plan.root : 0;
  if (plan.shape.host_count() == 1) return node_among(own_host(plan, root), tree, has_root);

  const Team host = own_host(plan, root);
  const TreeNode leader = node_among(host_leaders(plan, root), tree, has_root);
  TreeNode node = tree_node(host, host.me, 2);
  node.up_tick += leader.up_tick;
  node.down_tick += leader.down_tick;
  if (host.me == 0) {
    node.parent = leader.parent;
    node.children.insert(node.children.end(), leader.children.begin(), leader.children.end());
  } else {
    // The leader adds its host's sums before those of other hosts.
    node.up_tick -= static_cast<int>(leader.children.size());
  }
  return node;
}

template <Flow flow>
void through_trees(Builder& plan) {
  const TreeNode nodes[] = {node_of(plan, 0, flow), node_of(plan, 1, flow)};
  pipeline_through(plan, nodes, flow);
}

// Where sums go up, a member's part in one tree waits for its earlier ticks in the other. Fitted to benchmarks/simgrid.
constexpr double shared_clock_delay = 1.4;

int floor_log2(int number) { return static_cast<int>(std::bit_width(static_cast<unsigned>(number))) - 1; }

template <Flow flow>
void estimate_trees(Estimate& cost) {
  const int up = flow == Flow::down ? 0 : 1, down = flow == Flow::up ? 0 : 1, above = 2 - up - down;
  const int members = cost.hosts > 1 ? cost.hosts : cost.size, seats = members - above;
  const int per_member = cost.hosts > 1 ? cost.shape.most_on_a_host() : 1;
  const int height = floor_log2(seats) + above, local_height = floor_log2(per_member);
  const int fan_out = std::min(2, seats - 1), local_fan_out = std::min(2, per_member - 1);
  const int depth = cost.pipeline((up + down) * (height + local_height), 1);
  // In a broadcast two flows enter each host. On seven at 1 Gbit/s, 4 MiB took up to 1.7 times as long as in a chain.
  if (flow != Flow::down) cost.keeps_its_flows();
  const auto sums_held = [&](int children) { return children == 0 ? 0 : std::min(depth, children + 1); };
  cost.needs(flow == Flow::up ? sums_held(fan_out + local_fan_out) + sums_held(local_fan_out) : 0, 2 * depth);

  // The first chunks make their way hop by hop, in both trees at once.
  const double edges = 2.0 * (cost.size - 1), level_edges = edges / (height + local_height);
  const auto add_hops = [&](double hops, double children, double remote) {
    const double ranks = level_edges / std::max(1.0, children);
    cost.add(
        {.times = up * hops, .sends = 0, .receives = children, .reduced = children, .remote = remote, .ranks = ranks});
    cost.add({.times = down * hops, .sends = children, .receives = 0, .remote = remote, .ranks = ranks});
  };
  add_hops(local_height, 2.0 * local_fan_out, 0);
  add_hops(up == 1 ? shared_clock_delay * height : height, 2, cost.any_remote());
  // Then each round has two parents and the children of one inner node. Two members are each other's only peer.
  const double between = members == 2 ? 2 : 2.0 * (up + down), within = 2.0 * local_fan_out;
  const double messages = between + within;
  cost.add({.times = depth - 1.0,
            .sends = between + down * within,
            .receives = between + up * within,
            .reduced = up * (2 + within),
            .remote = cost.any_remote() * between / messages,
            .ranks = (up + down) * edges / messages});
  cost.takes_steps(2 * depth * (messages + 1));
}

constexpr Recipe recipes[] = {
    {Collective::all_reduce, through_trees<Flow::up_and_down>, estimate_trees<Flow::up_and_down>},
    {Collective::reduce, through_trees<Flow::up>, estimate_trees<Flow::up>},
    {Collective::broadcast, through_trees<Flow::down>, estimate_trees<Flow::down>},
};

}  // namespace

std::span<const Recipe> double_tree_recipes() { return recipes; }

}  // namespace tutti::plan
