#include "plan/gpu_estimate.h"

#include <algorithm>
#include <cmath>

#include "plan/layout.h"

namespace tutti::plan {
namespace {

// What the kernel and its proxy take. Nominal.
constexpr double write_bytes_per_ns = 30;    // Of one block, to a mapped peer,
constexpr double copy_bytes_per_ns = 60;     // within its own memory,
constexpr double convert_bytes_per_ns = 20;  // and to or from a wire format.
constexpr double fence_ns = 2500, short_fence_ns = 1500, short_mapped_bytes = 512;
constexpr double short_flight_share = 8.0 / 15, short_proxied_bytes = 2048;
constexpr double proxy_slice_ns = 2000;  // At each end.
constexpr double block_ns = 100;         // Keeps short calls from taking blocks that gain them next to nothing.

// Of the time that one row of staggered windows saves, what the first and last rows lose again. Fitted to
// benchmarks/simgrid.
constexpr double share_in_step = 0.15;
// Traffic between rails climbs to the switches that join them, which have less capacity. Nominal.
constexpr double off_rail_penalty = 1.25;
// Each peer holds queues, so in a large group an algorithm with many must win clearly.
constexpr int many_peers = 32;
constexpr double many_peers_penalty = 1.5;
constexpr int pairwise_peers = 16;

size_t divide_up(size_t bytes, size_t parts) { return bytes / parts + (bytes % parts != 0 ? 1 : 0); }

double slices_in(double bytes, size_t slice_bytes) {
  return std::max(1.0, std::ceil(bytes / static_cast<double>(slice_bytes)));
}

// The 8-norm: a little above the largest where others come close, since each then makes blocks wait at times.
double slowest_of(std::initializer_list<double> times) {
  double sum = 0;
  for (const double ns : times) {
    const double fourth_power = ns * ns * (ns * ns);
    sum += fourth_power * fourth_power;
  }
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

}  // namespace

GpuEstimate::GpuEstimate(Algorithm algorithm, const Query& query, const Shape& group_shape, const GpuMachine& machine,
                         const Sharing& sharing)
    : Estimate(algorithm, query, group_shape, machine.in_network),
      machine_(machine),
      wanted_(sharing),
      total_bytes_(query.collective == Collective::barrier ? 0 : query.bytes) {
  cut(1);
}

// Whole chunks of whole cache lines, so that no rank's chunk is longer than another's.
void GpuEstimate::cut(int chunk_count) {
  const size_t alignment = chunk_unit_bytes(), unit_bytes = alignment * static_cast<size_t>(chunk_count);
  const size_t total_units = divide_up(total_bytes_, unit_bytes);
  size_t rows = wanted_.rows;
  if (scratch_chunks_ > 0) {
    const size_t room_units = gpu_scratch_bytes / wanted_.blocks / static_cast<size_t>(scratch_chunks_) / alignment;
    window_bytes_ = 0;
    if (room_units == 0) return;
    rows = std::max(rows, divide_up(total_units, room_units * wanted_.blocks));
  }
  const size_t units = std::max<size_t>(1, divide_up(total_units, rows * wanted_.blocks));
  const size_t windows = std::max<size_t>(1, divide_up(total_units, units));
  blocks_ = static_cast<uint32_t>(std::min<size_t>(wanted_.blocks, windows));
  window_bytes_ = units * unit_bytes;
  stagger_bytes_ = wanted_.is_staggered && blocks_ > 1 ? units / blocks_ * unit_bytes : 0;
  rows_ = static_cast<double>(divide_up(windows, blocks_));
  chunk_bytes_ = static_cast<double>(total_bytes_) / (rows_ * blocks_ * chunk_count);
}

int GpuEstimate::pipeline(int stages, int paths) {
  const double within_ns = paths * fence_ns, across_ns = machine_.flight_ns + 2 * proxy_slice_ns * blocks_;
  double bytes_per_ns = std::min(write_bytes_per_ns, machine_.link_bytes_per_ns / blocks_);
  if (hosts > 1)
    bytes_per_ns = std::min(bytes_per_ns, machine_.adapter_bytes_per_ns * std::min(paths, machine_.adapters) / blocks_);
  return choose_depth(hosts > 1 || !machine_.maps_peers ? std::max(within_ns, across_ns) : within_ns,
                      (stages - 1) * chunk_bytes_ / bytes_per_ns);
}

int GpuEstimate::peers_at_once(int /*wanted*/) {
  choice_.pipeline_depth = static_cast<uint32_t>(std::min(size, pairwise_peers));
  return static_cast<int>(choice_.pipeline_depth);
}

// A window of a run of blocks is not contiguous, so it travels as one message for each block.
double GpuEstimate::pieces_of(double chunks) const {
  return !cuts_buffers(collective) && rows_ * blocks_ > 1 ? std::max(1.0, chunks) : 1;
}

// What the block itself does, and what it sends within the host.
GpuEstimate::Load GpuEstimate::load_within(const Phase& phase, double proxied) const {
  const double bytes = phase.chunks * chunk_bytes_, pieces = pieces_of(phase.chunks);
  const double one_fence_ns = bytes / pieces <= short_mapped_bytes ? short_fence_ns : fence_ns;
  // A block that only receives waits for its senders, who work side by side.
  const double writes = (1 - proxied) * std::max(phase.sends, 1.0), writing_ns = writes * bytes / write_bytes_per_ns;
  const double copied_bytes = (phase.receives + proxied * phase.sends) * bytes + phase.copied * chunk_bytes_;
  // Where only some of a host's ranks use the network and all are as busy, the others use the links within.
  const double within = phase.ranks == 0 && phase.sharers < per_host ? 1 : 1 - phase.remote;

  Load load{.latency_ns = writes * pieces * one_fence_ns};
  load.alone_ns = load.latency_ns * slices_in(bytes / pieces, mapped_slice_bytes) + writing_ns +
                  copied_bytes / copy_bytes_per_ns + phase.converted * chunk_bytes_ / convert_bytes_per_ns;
  load.link_ns = blocks_ * within * std::max(phase.sends, phase.receives) * bytes / machine_.link_bytes_per_ns;
  load.in_step_ns = load.alone_ns + std::max(0.0, load.link_ns - writing_ns);
  return load;
}

// What the block waits for meanwhile. A queue has one slice under way at a time.
GpuEstimate::Load GpuEstimate::load_by_proxy(const Phase& phase, double proxied) const {
  const double bytes = phase.chunks * chunk_bytes_, pieces = pieces_of(phase.chunks);
  const double messages = std::max(phase.sends, phase.receives);
  const double slices = pieces * slices_in(bytes / pieces, proxied_slice_bytes);
  const double in_a_queue = phase.remote_peers > 0 ? std::max(1.0, proxied * messages / phase.remote_peers) : 1;
  const bool is_short = bytes / pieces <= short_proxied_bytes && blocks_ == 1;
  const double way_ns = (is_short ? short_flight_share : 1) * machine_.flight_ns + 2 * proxy_slice_ns;
  const double wire_ns = bytes / slices / machine_.adapter_bytes_per_ns, copy_ns = bytes / slices / copy_bytes_per_ns;
  const bool crosses_rails = !stays_on_rails_ && per_host > 1 && machine_.adapters > 1;
  const double proxy_ns = blocks_ * proxied * (phase.sends + phase.receives) * proxy_slice_ns;
  // The first slice of the last queue waits while the proxy starts the others.
  const double starting_ns = std::max(0.0, proxied * messages / in_a_queue - 1) * proxy_slice_ns;

  Load load{.latency_ns = starting_ns + in_a_queue * pieces * way_ns, .proxy_latency_ns = pieces * proxy_ns};
  load.alone_ns = starting_ns + in_a_queue * slices * (way_ns + wire_ns + copy_ns) + copy_ns;
  load.adapter_ns = blocks_ * phase.remote * messages * slices * wire_ns *
                    std::ceil(phase.sharers / machine_.adapters) * (crosses_rails ? off_rail_penalty : 1);
  load.proxy_ns = slices * proxy_ns;
  load.in_step_ns = std::max({load.alone_ns + (blocks_ - 1) * (starting_ns + proxy_slice_ns) / 2,
                              load.adapter_ns + blocks_ * starting_ns / 2 + way_ns + 2 * copy_ns, load.proxy_ns});
  return load;
}

void GpuEstimate::price(const Phase& phase, bool /*is_streamed*/) {
  const double proxied = machine_.maps_peers ? phase.remote : 1;
  Load load = load_within(phase, proxied);
  if (proxied > 0) {
    const Load within = load;
    load = load_by_proxy(phase, proxied);
    // Where a round has many remote peers, some of its sends come after those within the host.
    const double delay_ns = phase.remote_peers == 0 && phase.remote < 1 && phase.sends > 0 ? within.latency_ns : 0;
    load.latency_ns = std::max(load.latency_ns + delay_ns, within.latency_ns);
    load.alone_ns = std::max(load.alone_ns + delay_ns, within.alone_ns);
    load.in_step_ns = std::max(load.in_step_ns + delay_ns, within.in_step_ns);
    load.link_ns = within.link_ns;
  }
  add_load(phase.times, load);
}

// The network takes one window at a time, so its latency holds up every block.
void GpuEstimate::add_network_reduction(double times, double chunks) {
  const double rails = choice_.rails, bytes = chunks * chunk_bytes_, pieces = pieces_of(chunks);
  const double server_share = in_network_.servers == 0 ? 0 : rails * hosts / in_network_.servers;
  const double wire_ns =
      bytes * std::max(std::ceil(rails / machine_.adapters), server_share) / machine_.adapter_bytes_per_ns;
  const double trips = in_network_.servers == 0 ? 1 : 2;
  const double ns = pieces * slices_in(bytes / pieces, proxied_slice_bytes) * trips * machine_.flight_ns + wire_ns;
  const double copying_ns = 2 * bytes / copy_bytes_per_ns;
  add_load(times, {.alone_ns = ns + copying_ns,
                   .in_step_ns = blocks_ * ns + copying_ns,
                   .adapter_ns = blocks_ * wire_ns,
                   .proxy_ns = blocks_ * ns});
}

void GpuEstimate::add_load(double times, const Load& load) {
  row_.latency_ns += times * load.latency_ns;
  row_.proxy_latency_ns += times * load.proxy_latency_ns;
  row_.alone_ns += times * load.alone_ns;
  row_.in_step_ns += times * load.in_step_ns;
  row_.link_ns += times * load.link_ns;
  row_.adapter_ns += times * load.adapter_ns;
  row_.proxy_ns += times * load.proxy_ns;
}

double GpuEstimate::least_ns() const { return rows_ * std::max(row_.link_ns, row_.adapter_ns); }

GpuChoice GpuEstimate::result() const {
  double ns = rows_ * row_.in_step_ns;
  if (stagger_bytes_ > 0) {
    // Each block has one more window, and at the start and the end the blocks are still partly in step.
    const double busiest_ns = std::max({row_.alone_ns, row_.link_ns, row_.adapter_ns, row_.proxy_ns});
    ns = slowest_of({rows_ * row_.alone_ns + row_.latency_ns, rows_ * row_.proxy_ns + row_.proxy_latency_ns,
                     rows_ * row_.link_ns, rows_ * row_.adapter_ns}) +
         share_in_step * (row_.in_step_ns - busiest_ns);
  }
  ns += blocks_ * block_ns;
  return {choice_taking(ns * (peers_ > many_peers ? many_peers_penalty : 1)), blocks_, window_bytes_, stagger_bytes_};
}

}  // namespace tutti::plan
