// Sums within each host as they are, and between hosts in the wire format. Each host's sum of a chunk goes straight to
// the chunk's owner, since a ring would round it at every hop. In an all_reduce the owner rounds the result once more,
// and then takes it back from the wire format as all others do.
//
// Builder::pipeline_depth hosts are served in a round, while the next ones' chunks are encoded or the last ones'
// decoded.
#include <algorithm>
#include <cmath>

#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

// A round sends about so much, or one message. Less would not cover its latency.
constexpr double round_bytes = 128 << 10;

// The wire chunks: what has come from the host `hop` back, and then layers of what leaves for the one `hop` ahead.
Chunk arrived(int hop) { return wire(hop - 1); }
Chunk leaving(const Team& hosts, int hop, int layer = 0) { return wire((1 + layer) * (hosts.size() - 1) + hop - 1); }

void convert(Builder& plan, Operand from, Chunk to, int chunk) { plan.reduce({&from, 1}, to, {chunk}); }

// For each round's hops: ends the round before, in which prepare(hop) has run, and leaves one open with exchange(hop).
void in_rounds(Builder& plan, auto prepare, auto exchange) {
  const int hosts = plan.shape.host_count();
  for (int first = 1; first < hosts; first += plan.pipeline_depth) {
    const int end = std::min(first + plan.pipeline_depth, hosts);
    for (int hop = first; hop < end; ++hop) prepare(hop);
    plan.end_round();
    for (int hop = first; hop < end; ++hop) exchange(hop);
  }
}

// Adds the other hosts' sums to the operands of this one's.
void sum_with_arrivals(Builder& plan, std::vector<Operand> operands, Chunk to, int chunk) {
  const Team hosts = along_rail(plan, 0);
  for (int hop = 1; hop < hosts.size(); ++hop) operands.push_back({arrived(hop), hosts.terms(hosts.ahead(-hop))});
  plan.end_round();
  plan.reduce(operands, to, {chunk});
}

// ---- all_reduce ----

void across_hosts(Builder& plan, const Team& rail, Buffer source, int first_chunk) {
  const auto chunk_of = [&](int hops) { return first_chunk + rail.ahead(hops); };
  const auto host_sum = [&](int hops) { return Operand{Chunk{source} + chunk_of(hops), rail.terms(rail.me)}; };
  in_rounds(
      plan, [&](int hop) { convert(plan, host_sum(hop), leaving(rail, hop), chunk_of(hop)); },
      [&](int hop) {
        plan.send(rail.rank(rail.ahead(hop)), leaving(rail, hop), {chunk_of(hop)});
        plan.recv(rail.rank(rail.ahead(-hop)), arrived(hop), {chunk_of(0)});
      });

  const Chunk result = leaving(rail, 1);
  sum_with_arrivals(plan, {host_sum(0)}, result, chunk_of(0));
  const auto decode = [&](int hop) {
    convert(plan, {hop == 0 ? result : arrived(hop), static_cast<uint32_t>(plan.size)}, output(chunk_of(-hop)),
            chunk_of(-hop));
  };
  in_rounds(
      plan, [](int /*hop*/) {},
      [&](int hop) {
        plan.send(rail.rank(rail.ahead(hop)), result, {chunk_of(0)});
        plan.recv(rail.rank(rail.ahead(-hop)), arrived(hop), {chunk_of(-hop)});
        if (hop == 1) decode(0);
        if (hop > plan.pipeline_depth) decode(hop - plan.pipeline_depth);
      });
  plan.end_round();
  for (int hop = std::max(rail.size() - plan.pipeline_depth, 1); hop < rail.size(); ++hop) decode(hop);
  plan.end_round();
}

// ---- reduce_scatter: as in rails, the rank at a place of its host carries the blocks of that place on every host ----

// The host's ranks each collect the inputs for one of `owners`, from `first_place` on. Gives this rank's, or none.
std::vector<Operand> collect_on_host(Builder& plan, const Team& host, const RankList& owners, int first_place) {
  const auto block_of = [&](int hops) {
    const size_t place = first_place + host.ahead(hops);
    return place < owners.size() ? owners[place] : -1;
  };
  const int own = block_of(0);
  std::vector<Operand> operands;
  if (own >= 0) operands.push_back({input(own)});
  for (int turn = 1; turn < host.size(); ++turn) {
    if (const int block = block_of(turn); block >= 0) plan.send(host.rank(host.ahead(turn)), input(block), {block});
    if (own < 0) continue;
    operands.push_back({scratch(turn - 1)});
    plan.recv(host.rank(host.ahead(-turn)), scratch(turn - 1), {own});
  }
  return operands;
}

void reduce_scatter(Builder& plan) {
  const Team host = own_ring(plan), hosts = along_rail(plan, 0);
  const auto ring_at = [&](int hops) { return plan.shape.ring_on(hosts.ahead(hops)); };
  const auto encode = [&](int hop) {
    const RankList owners = ring_at(hop);
    for (int place = host.me; place - host.me < std::ssize(owners); place += host.size()) {
      const std::vector<Operand> operands = collect_on_host(plan, host, owners, place - host.me);
      if (host.size() > 1) plan.end_round();
      if (!operands.empty()) plan.reduce(operands, leaving(hosts, hop, place / host.size()), {owners[place]});
      if (host.size() > 1) plan.end_round();
    }
  };
  in_rounds(plan, encode, [&](int hop) {
    const RankList owners = ring_at(hop), carriers = ring_at(-hop);
    for (int place = host.me; place < std::ssize(owners); place += host.size())
      plan.send(owners[place], leaving(hosts, hop, place / host.size()), {owners[place]});
    plan.recv(carriers[host.me % carriers.size()], arrived(hop), {plan.rank});
  });
  sum_with_arrivals(plan, collect_on_host(plan, host, ring_at(0), 0), output(0), plan.rank);
}

// ---- Costs ----

// Each of a host's `sharers` has so many `messages` for every other host, and gets as many. Each exchange
// converts a chunk for each message and the rank's own, and the owner's sum decodes what has arrived.
void estimate_exchanges(Estimate& cost, double times, double chunk_bytes, double sharers, double messages) {
  const double peers = cost.hosts - 1;
  const double message_bytes = std::min(chunk_bytes * cost.wire_share, scratch_limit_bytes / (2 * peers));
  const auto wanted = static_cast<unsigned>(std::clamp(round_bytes / message_bytes, 1.0, peers));
  const double rounds = std::ceil(peers / cost.peers_at_once(static_cast<int>(std::bit_ceil(wanted))));
  const double in_a_round = messages * peers / rounds;
  cost.add({.times = times * rounds,
            .sends = in_a_round,
            .receives = in_a_round,
            .chunks = cost.wire_share,
            .remote = 1,
            .sharers = sharers,
            .ranks = sharers * cost.hosts,
            .converted = in_a_round + (peers + times) / (times * rounds)});
  cost.opens_links(cost.hosts - 1);
}

void estimate_all_reduce(Estimate& cost) {
  const int rails = estimate_around_rails(cost, std::ceil(2 * (cost.hosts - 1) * cost.wire_share));
  estimate_exchanges(cost, 2, cost.call_bytes / (rails * cost.hosts), rails, 1);
}

void estimate_reduce_scatter(Estimate& cost) {
  const double others = cost.per_host - 1, layers = std::ceil(cost.per_host / cost.shape.fewest_on_a_host());
  cost.needs(others + std::ceil((1 + layers) * (cost.hosts - 1) * cost.wire_share));
  cost.stays_on_rails();
  cost.add({.times = 1.0 * cost.hosts, .sends = others, .receives = others, .reduced = others});
  estimate_exchanges(cost, 1, cost.call_bytes, cost.per_host / layers, layers);
}

constexpr Recipe recipes[] = {
    {Collective::all_reduce, [](Builder& plan) { all_reduce_on_rails(plan, across_hosts); }, estimate_all_reduce},
    {.collective = Collective::reduce_scatter,
     .build = reduce_scatter,
     .estimate = estimate_reduce_scatter,
     .uneven = true},
};

}  // namespace

std::span<const Recipe> compressed_recipes() { return recipes; }

}  // namespace tutti::plan
