#include "plan/host_estimate.h"

#include <algorithm>
#include <cmath>

#include "plan/boards.h"
#include "plan/layout.h"

namespace tutti::plan {
namespace {

// Each link holds memory and must be polled, so in a large group an algorithm with many must win clearly.
constexpr int many_links = 32;
constexpr double many_links_penalty = 1.5;
// Each further link also costs a descriptor, and time to open. This keeps short calls from spending them.
constexpr double further_link_ns = 50e3;
// The part of a message's overhead during which the host's other ranks cannot use the network. Nominal.
constexpr double serial_overhead = 0.25;
// The time of a byte on a board, over that in a message: an all-reduce on two ranks measured 0.55 to 0.7.
constexpr double board_share = 0.6;
// Flows that start, stop or meet at a port do not fill a link as steady ones do. Over TCP at 1 Gbit/s, algorithms with
// a ring's bytes took 1.0 to 1.4 times its time.
constexpr double changing_flows_penalty = 1.15;
// Where cores are shared, none is free for the kernel's work on packets, and a message's overhead grows with the ranks
// on a core, up to this. With seven hosts on two cores it measured 8 to 15 us.
constexpr double most_crowded_overhead_factor = 4;
// To or from a wire format. With AVX-512 it measured 0.01 to 0.05.
constexpr double conversion_ns_per_byte = 0.04;
// What is under way in a reduction by the network before the first result comes back. Nominal.
constexpr double network_reduction_slice_bytes = 128 << 10;

}  // namespace

HostEstimate::HostEstimate(Algorithm algorithm, const Query& query, const Shape& group_shape, const Machine& machine)
    : Estimate(algorithm, query, group_shape, machine.in_network),
      machine_(machine),
      remote_(machine.remote),
      is_on_boards_(runs_on_boards(query, algorithm, group_shape, machine)),
      chunk_bytes_(query.collective == Collective::barrier ? 0 : static_cast<double>(query.bytes)) {
  remote_.overhead_ns *= std::clamp(machine.ranks_per_core, 1.0, most_crowded_overhead_factor);
}

void HostEstimate::cut(int chunk_count) {
  chunk_bytes_ /= chunk_count;
  if (const double wanted_bytes = chunk_bytes_ * scratch_chunks_;
      wanted_bytes > scratch_limit_bytes && !is_on_boards_) {
    passes_ = std::ceil(wanted_bytes / scratch_limit_bytes);
    chunk_bytes_ /= passes_;
  }
}

// A window of a run of blocks is not contiguous, so it travels as one message for each block.
double HostEstimate::pieces_of(double chunks) const {
  return passes_ > 1 && !cuts_buffers(collective) ? std::max(1.0, chunks) : 1;
}

int HostEstimate::pipeline(int stages, int /*paths*/) {
  const LinkCost& link = hosts > 1 ? remote_ : machine_.local;
  // A rank of a tree has up to four messages in a round, and on a shared core waits for those of the others.
  const double sharing_ns =
      machine_.ranks_per_core > 1 ? machine_.ranks_per_core * (machine_.switch_ns + 4 * link.overhead_ns) : 0;
  return choose_depth(link.latency_ns + 2 * link.overhead_ns + sharing_ns,
                      (stages - 1) * chunk_bytes_ * link.ns_per_byte);
}

void HostEstimate::price(const Phase& phase, bool is_streamed) {
  const LinkCost &local = machine_.local, &remote = remote_;
  const double pieces = pieces_of(phase.chunks);
  const double overhead_ns = pieces * (phase.remote * remote.overhead_ns + (1 - phase.remote) * local.overhead_ns);
  const double one_way_messages = std::max(phase.sends, phase.receives);
  const double bytes = one_way_messages * phase.chunks * chunk_bytes_;
  const double memory_ns = bytes * local.ns_per_byte * (is_on_boards_ ? board_share : 1);
  const double queueing_ns = (phase.sharers - 1) * one_way_messages * pieces * remote.overhead_ns * serial_overhead;
  const double turbulence = keeps_its_flows_ || hosts <= 2 ? 1 : changing_flows_penalty;
  const double network_ns = phase.remote * (bytes * phase.sharers * remote.ns_per_byte * turbulence + queueing_ns);
  const double copied = is_on_boards_ ? 0 : std::max(phase.copied, landing(phase.reduced));
  const double compute_ns =
      chunk_bytes_ * (phase.reduced * machine_.reduce_ns_per_byte + copied * machine_.copy_ns_per_byte +
                      phase.converted * conversion_ns_per_byte);

  // An adapter works beside the CPU: the first messages are under way while the later ones are sent.
  const double all_overhead_ns = (phase.sends + phase.receives) * overhead_ns;
  const double end_overhead_ns = (std::min(phase.sends, 1.0) + std::min(phase.receives, 1.0)) * overhead_ns;
  const double transfer_ns = std::max(memory_ns, network_ns);
  const double streaming_ns =
      std::max(transfer_ns, (one_way_messages - 1) * overhead_ns + transfer_ns / one_way_messages);
  const double across_ns = is_streamed ? std::max(streaming_ns, overhead_ns)
                                       : std::max(remote.latency_ns + end_overhead_ns + streaming_ns, all_overhead_ns);
  // A broadcast's root writes to its board once for all readers.
  // They can fetch it only once its message has come.
  const bool is_published = is_on_boards_ && phase.receives == 0;
  const double local_ns = is_published ? local.latency_ns + memory_ns / phase.sends : memory_ns;
  double ns = compute_ns + (phase.remote > 0 ? across_ns : local.latency_ns + all_overhead_ns + local_ns);
  if (machine_.ranks_per_core > 1) {
    const double cores = size / machine_.ranks_per_core;
    const double ranks = phase.ranks > 0 ? phase.ranks : size;
    const double handling_ns = ranks * 2 * one_way_messages * overhead_ns;
    const double work_ns = handling_ns + ranks * (memory_ns + compute_ns);
    const double woken_ranks = phase.receives > 0 ? ranks : ranks * phase.sends;
    // A link idles while its rank waits for a core.
    if (phase.remote > 0) ns += handling_ns / cores;
    ns = std::max(ns, work_ns / cores) + std::max(1.0, woken_ranks / cores) * machine_.switch_ns;
  }
  pass_ns_ += phase.times * ns;
}

int HostEstimate::peers_at_once(int wanted) {
  choice_.pipeline_depth = query_.uneven ? 1 : static_cast<uint32_t>(wanted);
  return static_cast<int>(choice_.pipeline_depth);
}

// As in pipeline(), but only the hops within a host need filling, and each round waits for a way there and back.
int HostEstimate::pipeline_around_network(int local_hops) {
  const double round_ns =
      2 * (remote_.latency_ns + remote_.overhead_ns) + network_reduction_slice_bytes * remote_.ns_per_byte;
  return choose_depth(round_ns, local_hops * chunk_bytes_ * machine_.local.ns_per_byte);
}

void HostEstimate::add_network_reduction(double times, double chunks) {
  const LinkCost& link = remote_;
  const int servers = machine_.in_network.servers;
  const double pieces = pieces_of(chunks);
  const double host_bytes = choice_.rails * chunks * chunk_bytes_;
  // A server takes its share from every host, and answers only once it has a whole slice.
  const double busiest_link_bytes = servers == 0 ? host_bytes : host_bytes * std::max(1.0, 1.0 * hosts / servers);
  const double slice_bytes = std::min(busiest_link_bytes / pieces, network_reduction_slice_bytes);
  const double answer_ns =
      servers == 0 ? link.latency_ns + 2 * link.overhead_ns
                   : 2 * link.latency_ns + 2 * (hosts + 1) * link.overhead_ns + slice_bytes * link.ns_per_byte;
  pass_ns_ += times * (pieces * answer_ns + busiest_link_bytes * link.ns_per_byte);
}

bool HostEstimate::fits_scratch() const {
  return scratch_chunks_ * static_cast<double>(chunk_unit_bytes()) <= scratch_limit_bytes;
}

Choice HostEstimate::result() const {
  return choice_taking(passes_ * pass_ns_ * (peers_ > many_links ? many_links_penalty : 1) +
                       std::max(peers_ - many_links, 0) * further_link_ns);
}

}  // namespace tutti::plan
