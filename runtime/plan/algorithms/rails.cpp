// For hosts with an adapter for each rank. Between equal hosts a rank talks only to ranks of its own place, so every
// adapter carries the same share of the least that must leave the host. All else moves within hosts.
#include <algorithm>

#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

// The ranks of a host, along its ring. The one at `place` carries the blocks of that place on every host, and those of
// the places beyond its own host's last that come round to it.
struct Host {
  Host(const Builder& plan, int hops)
      : index((plan.shape.host_of(plan.rank) + hops + plan.shape.host_count()) % plan.shape.host_count()),
        ring(plan.shape.ring_on(index)),
        size(static_cast<int>(ring.size())) {}

  int index;
  RankList ring;
  int size;

  int carrier(int place) const { return ring[place % size]; }
};

// Calls step(block, place, layer) for each rank of `host` whose block is carried by the member `hops` further round.
void for_carried(const Team& team, int hops, const Host& host, auto step) {
  for (int place = team.ahead(hops), layer = 0; place < host.size; place += team.size())
    step(host.ring[place], place, layer++);
}

// The most blocks of one host that a rank carries.
int layers(const Shape& shape) { return (shape.most_on_a_host() - 1) / shape.fewest_on_a_host() + 1; }

// ---- all_reduce ----

// Unlike Bruck's, its messages never wrap. The nearest host comes first, and gets the most bytes.
void halving_all_reduce(Builder& plan, const Team& team, Buffer source, int first_chunk) {
  int mine = 0;
  for (int distance = 1, share = team.size() / 2; share > 0; distance *= 2, share /= 2) {
    if ((team.me & distance) != 0) mine += share;
    const int peer = team.me ^ distance;
    const Run kept{first_chunk + mine, share}, given{first_chunk + (mine ^ share), share};
    const Chunk sums{distance == 1 ? source : Buffer::output};
    plan.send(team.rank(peer), sums + given.first, given);
    plan.recv_reduce(team.rank(peer), team.terms(peer & -distance, distance),
                     {sums + kept.first, team.terms(team.me & -distance, distance)}, output(kept.first), kept);
    plan.end_round();
  }
  for (int distance = team.size() / 2, share = 1; distance > 0; distance /= 2, share *= 2) {
    const Run held{first_chunk + mine, share}, lacking{first_chunk + (mine ^ share), share};
    plan.send(team.rank(team.me ^ distance), output(held.first), held);
    plan.recv(team.rank(team.me ^ distance), output(lacking.first), lacking);
    plan.end_round();
    mine &= ~share;
  }
}

bool halves(const Shape& shape) { return Fold(shape.host_count()).pairs == 0; }

void all_reduce(Builder& plan) {
  all_reduce_on_rails(plan, halves(plan.shape) ? halving_all_reduce : bruck_all_reduce);
}

void estimate_all_reduce(Estimate& cost) {
  const int rails = estimate_around_rails(cost);
  if (!halves(cost.shape)) return estimate_bruck_all_reduce(cost, true, rails);
  for (int share = 1; share < cost.hosts; share *= 2)
    cost.add({.times = 2, .chunks = 1.0 * share, .reduced = share / 2.0, .remote = 1, .sharers = 1.0 * rails});
}

// ---- all_gather and reduce_scatter: a block goes round the hosts, from carrier to carrier ----

// A carrier hands a block out on its host while it passes it on.
void all_gather(Builder& plan) {
  const Team team = own_ring(plan);
  const Host next(plan, 1), previous(plan, -1);
  const int hosts = plan.shape.host_count();
  plan.copy(input(0), output(plan.rank), {plan.rank});
  for (int hop = 0; hop < hosts; ++hop) {
    const Host owners(plan, -hop);
    if (hop + 1 < hosts) {
      for_carried(team, 0, owners, [&](int block, int place, int /*layer*/) {
        plan.send(next.carrier(place), gathered(plan, {block}), {block});
      });
      for_carried(team, 0, Host(plan, -hop - 1), [&](int block, int place, int /*layer*/) {
        plan.recv(previous.carrier(place), output(block), {block});
      });
    }
    for (int turn = 1; turn < team.size(); ++turn) {
      for_carried(team, 0, owners, [&](int block, int /*place*/, int /*layer*/) {
        plan.send(team.rank(team.ahead(turn)), gathered(plan, {block}), {block});
      });
      for_carried(team, -turn, owners, [&](int block, int /*place*/, int /*layer*/) {
        plan.recv(team.rank(team.ahead(-turn)), output(block), {block});
      });
    }
    plan.end_round();
  }
}

// In each hop a host sums the blocks of one host: a carrier adds its input to what the hosts before have summed, and
// then what the rest of its own ring has.
void reduce_scatter(Builder& plan) {
  const Team team = own_ring(plan), rail = along_rail(plan, 0);
  const Host next(plan, 1), previous(plan, -1);
  for (int hop = 1; hop <= rail.size(); ++hop) {
    const Host owners(plan, -hop);
    const uint32_t earlier_terms = rail.terms(rail.ahead(1 - hop), hop - 1);
    // Of three chunks, two take turns with the carried sum. The ring alternates between the idle one and the third.
    const auto carried = [&](int of_hop, int layer) {
      return of_hop == rail.size() ? output(0) : scratch(3 * layer + of_hop % 2);
    };
    const auto passing = [&](int turn, int layer) { return scratch(3 * layer + (turn % 2 == 1 ? 2 : (hop + 1) % 2)); };
    if (hop > 1) {
      for_carried(team, 0, Host(plan, 1 - hop), [&](int block, int place, int layer) {
        plan.send(next.carrier(place), hop == 2 && team.size() == 1 ? input(block) : carried(hop - 1, layer), {block});
      });
      for_carried(team, 0, owners, [&](int block, int place, int layer) {
        plan.recv_reduce(previous.carrier(place), earlier_terms, {input(block)}, carried(hop, layer), {block});
      });
      if (team.size() <= 2) plan.end_round();
    }
    for (int turn = 1; turn < team.size(); ++turn) {
      for_carried(team, -turn, owners, [&](int block, int /*place*/, int layer) {
        plan.send(team.rank(team.ahead(1)), turn == 1 ? input(block) : passing(turn - 1, layer), {block});
      });
      const bool is_last = turn == team.size() - 1;
      for_carried(team, -turn - 1, owners, [&](int block, int /*place*/, int layer) {
        const Operand own =
            is_last && hop > 1 ? Operand{carried(hop, layer), earlier_terms + 1} : Operand{input(block)};
        plan.recv_reduce(team.rank(team.ahead(-1)), turn, own, is_last ? carried(hop, layer) : passing(turn, layer),
                         {block});
      });
      plan.end_round();
    }
  }
}

// A round in which a rank exchanges so many chunks within its host and with one other host.
Phase round_of(const Estimate& cost, double times, double within, double across) {
  const double messages = within + across;
  return {.times = times,
          .sends = messages,
          .receives = messages,
          .remote = across / std::max(messages, 1.0),
          .sharers = cost.per_host,
          .remote_peers = 1};
}

void estimate_all_gather(Estimate& cost) {
  cost.stays_on_rails();
  cost.add(round_of(cost, cost.hosts - 1, cost.per_host - 1, layers(cost.shape)));
  cost.add(round_of(cost, 1, cost.per_host - 1, 0));
}

void estimate_reduce_scatter(Estimate& cost) {
  const double beside = cost.per_host > 2 ? 1 : 0, crossings = cost.hosts - 1;
  cost.needs(3 * layers(cost.shape));
  cost.stays_on_rails();
  cost.add(round_of(cost, crossings, beside, layers(cost.shape)));
  cost.add(round_of(cost, cost.hosts * (cost.per_host - 1) - crossings * beside, 1, 0));
}

// ---- all_to_all ----

// Each carrier collects its host's blocks for a rank of the partner, in scratch and in rank order.
void collect_for(Builder& plan, const Team& team, const Host& partner) {
  const RankList senders = plan.shape.ranks_on(plan.shape.host_of(plan.rank));
  for (int turn = 0; turn < team.size(); ++turn) {
    const int sender = team.rank(team.ahead(-turn)), seat = senders.index_of(sender);
    for_carried(team, 0, partner, [&](int block, int /*place*/, int layer) {
      const Chunk room = scratch(layer * team.size() + seat);
      if (turn == 0) return plan.copy(input(block), room);
      plan.recv(sender, room);
    });
    if (turn == 0) continue;
    for_carried(team, turn, partner,
                [&](int block, int /*place*/, int /*layer*/) { plan.send(team.rank(team.ahead(turn)), input(block)); });
  }
  plan.end_round();
}

void exchange_with(Builder& plan, const Team& team, const Host& partner) {
  const int own = plan.shape.host_of(plan.rank);
  const auto for_runs = [&](int host, auto step) {
    const RankList ranks = plan.shape.ranks_on(host);
    const int count = static_cast<int>(ranks.size()), length = plan.shape.consecutive() ? count : 1;
    for (int seat = 0; seat < count; seat += length) step(seat, Run{ranks[seat], length});
  };
  if (partner.index == own) {
    for_runs(own, [&](int seat, Run run) { plan.copy(scratch(seat), output(run.first), run); });
  } else {
    for_carried(team, 0, partner, [&](int receiver, int /*place*/, int layer) {
      for_runs(own, [&](int seat, Run run) { plan.send(receiver, scratch(layer * team.size() + seat), run); });
    });
    for_runs(partner.index,
             [&](int /*seat*/, Run run) { plan.recv(partner.carrier(team.me), output(run.first), run); });
  }
  plan.end_round();
}

// A round-robin tournament, in which an even number of hosts all have their turn without a partner last.
int partner_in(int turn, int host, int hosts) {
  const int circle = hosts % 2 == 1 ? hosts : hosts - 1;
  if (turn == circle) return host;
  if (host == circle) return (turn % 2 == 0 ? turn : turn + circle) / 2;
  const int partner = (turn + circle - host) % circle;
  return partner == host && circle < hosts ? circle : partner;
}

// Hosts choose each other, so in place the blocks that arrive replace those that have just left.
void all_to_all(Builder& plan) {
  const Team team = own_ring(plan);
  const int hosts = plan.shape.host_count(), own = plan.shape.host_of(plan.rank);
  for (int turn = 0; turn < hosts; ++turn) {
    const Host partner(plan, partner_in(turn, own, hosts) - own);
    collect_for(plan, team, partner);
    exchange_with(plan, team, partner);
  }
}

void estimate_all_to_all(Estimate& cost) {
  // A carrier on a host of p ranks collects p * ceil(q / p) blocks for one of q.
  const double collected = layers(cost.shape) == 1 ? cost.per_host : 2 * cost.per_host - 2;
  cost.needs(collected);
  cost.stays_on_rails();
  Phase within = round_of(cost, cost.hosts, cost.per_host - 1, 0);
  within.copied = 1 + cost.per_host / cost.hosts;
  cost.add(within);
  Phase across = round_of(cost, cost.hosts - 1, 0, cost.shape.consecutive() ? 1 : collected);
  across.chunks = collected / across.sends;
  cost.add(across);
}

// ---- broadcast and reduce: each rail carries a share through a pipelined tree ----

// A chain sends each byte once, but takes long to fill.
int fan_out(const Shape& shape) { return shape.host_count() <= 16 ? 1 : 2; }

// The tree goes round the root's ring, branches off along the rail, and goes round every other ring from there.
TreeNode node_for(const Builder& plan, int rail) {
  const Team team = own_ring(plan), leaders = host_leaders(plan, plan.root);
  const Shape& shape = plan.shape;
  const int root_host = shape.host_of(plan.root);
  const RankList root_ring = shape.ring_on(root_host);
  const int root_place = root_ring.index_of(plan.root), root_size = static_cast<int>(root_ring.size());
  const int hops_to_rail = (rail - root_place + root_size) % root_size;

  Team across = leaders;
  across.rank = [&](int place) { return shape.ring_on((root_host + place) % leaders.size())[rail]; };
  TreeNode node = tree_node(across, across.me, fan_out(shape));
  const bool has_root = across.me == 0;
  const int hops = team.ahead(has_root ? -root_place : -rail), past_rail = has_root ? hops - hops_to_rail : hops;
  node.up_tick -= hops_to_rail + past_rail + (past_rail > 0 ? static_cast<int>(node.children.size()) : 0);
  node.down_tick += hops_to_rail + past_rail;
  if (past_rail != 0) node.children.clear();
  if (hops > 0) node.parent = team.rank(team.ahead(-1));
  if (const int later = team.size() - 1 - hops; later > 0) {
    const int elsewhere = past_rail < 0 ? plan.size - team.size() : 0;
    node.children.insert(node.children.begin(), {team.rank(team.ahead(1)), static_cast<uint32_t>(later + elsewhere)});
  }
  return node;
}

template <Flow flow>
void through_rails(Builder& plan) {
  std::vector<TreeNode> nodes(plan.shape.fewest_on_a_host());
  for (size_t rail = 0; rail < nodes.size(); ++rail) nodes[rail] = node_for(plan, static_cast<int>(rail));
  pipeline_through(plan, nodes, flow);
}

template <Flow flow>
void estimate_through_rails(Estimate& cost) {
  const int rails = cost.shape.fewest_on_a_host(), branches = std::min(fan_out(cost.shape), cost.hosts - 1);
  const int height = branches > 1 ? static_cast<int>(std::bit_width(1U * cost.hosts)) - 1 : cost.hosts - 1;
  const int local_hops = cost.shape.most_on_a_host() - 1;
  cost.keeps_its_flows();
  const int depth = cost.pipeline(height + local_hops + 1, rails);
  const auto sums_held = [&](int children) { return children == 0 ? 0 : std::min(depth, children + 1); };
  const int followers = std::min(local_hops, 1);
  cost.needs(flow == Flow::up ? sums_held(branches + followers) + (rails - 1) * sums_held(followers) : 0,
             rails * depth);
  cost.stays_on_rails();
  // The rails enter a ring one after another, so its first and last rounds are half empty on average.
  cost.add(round_of(cost, local_hops, rails, 0));
  Phase round = round_of(cost, depth + std::max(height - 1, 0), followers * rails, branches);
  round.sharers = rails;
  round.remote_peers = 0;
  cost.add(round);
  cost.takes_steps(3.0 * (rails + branches) * depth);
}

constexpr Recipe recipes[] = {
    {.collective = Collective::all_reduce, .build = all_reduce, .estimate = estimate_all_reduce},
    {Collective::reduce, through_rails<Flow::up>, estimate_through_rails<Flow::up>},
    {Collective::broadcast, through_rails<Flow::down>, estimate_through_rails<Flow::down>},
    {.collective = Collective::all_gather, .build = all_gather, .estimate = estimate_all_gather, .uneven = true},
    {.collective = Collective::reduce_scatter,
     .build = reduce_scatter,
     .estimate = estimate_reduce_scatter,
     .uneven = true},
    {.collective = Collective::all_to_all, .build = all_to_all, .estimate = estimate_all_to_all},
};

}  // namespace

std::span<const Recipe> rails_recipes() { return recipes; }

}  // namespace tutti::plan
