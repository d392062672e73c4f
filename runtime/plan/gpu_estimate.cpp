#include "plan/gpu_estimate.h"

#include <algorithm>
#include <cmath>

#include "plan/layout.h"

namespace tutti::plan {
namespace {

// What the kernel and its proxy take. Nominal.
constexpr double write_bytes_per_ns = 30;  // Of one block, to a mapped peer,
constexpr double copy_bytes_per_ns = 60;   // and within its own memory.
constexpr double fence_ns = 2500, short_fence_ns = 1500, short_mapped_bytes = 512;
constexpr double flight_ns = 15000, short_flight_ns = 8000, short_proxied_bytes = 2048;
constexpr double proxy_slice_ns = 2000;

// Traffic between rails climbs to the switches that join them, which have less capacity. Nominal.
constexpr double off_rail_penalty = 1.25;
// Each peer holds queues, so in a large group an algorithm with many must win clearly.
constexpr int many_peers = 32;
constexpr double many_peers_penalty = 1.5;
constexpr int pairwise_peers = 16;
constexpr size_t alignment = 64;

size_t divide_up(size_t bytes, size_t parts) { return bytes / parts + (bytes % parts != 0 ? 1 : 0); }

double slices_in(double bytes, size_t slice_bytes) {
  return std::max(1.0, std::ceil(bytes / static_cast<double>(slice_bytes)));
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
  const size_t unit_bytes = alignment * static_cast<size_t>(chunk_count),
               total_units = divide_up(total_bytes_, unit_bytes);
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

int GpuEstimate::pipeline(int stages) {
  const bool is_proxied = hosts > 1 || !machine_.maps_peers;
  const double round_ns = is_proxied ? flight_ns + 2 * proxy_slice_ns * blocks_ : 2 * fence_ns;
  const double link_bytes_per_ns = hosts > 1 ? machine_.adapter_bytes_per_ns : machine_.link_bytes_per_ns;
  return choose_depth(round_ns,
                      (stages - 1) * chunk_bytes_ / std::min(write_bytes_per_ns, link_bytes_per_ns / blocks_));
}

int GpuEstimate::peers_at_once(int /*wanted*/) {
  choice_.pipeline_depth = static_cast<uint32_t>(std::min(size, pairwise_peers));
  return static_cast<int>(choice_.pipeline_depth);
}

// A window of a run of blocks is not contiguous, so it travels as one message for each block.
double GpuEstimate::pieces_of(double chunks) const {
  return !cuts_buffers(collective) && rows_ * blocks_ > 1 ? std::max(1.0, chunks) : 1;
}

void GpuEstimate::price(const Phase& phase, bool /*is_streamed*/) {
  const double bytes = phase.chunks * chunk_bytes_, pieces = pieces_of(phase.chunks), piece_bytes = bytes / pieces;
  const double messages = std::max(phase.sends, phase.receives);
  const double proxied = machine_.maps_peers ? phase.remote : 1, mapped = 1 - proxied;

  // A block that only receives waits for its senders, who work side by side.
  const double fences_ns =
      pieces *
      (piece_bytes <= short_mapped_bytes ? short_fence_ns : slices_in(piece_bytes, mapped_slice_bytes) * fence_ns);
  const double writes = mapped * std::max(phase.sends, 1.0), writing_ns = writes * bytes / write_bytes_per_ns;
  const double copied_bytes = (phase.receives + proxied * phase.sends) * bytes + phase.copied * chunk_bytes_;
  Load load{.alone_ns = writes * fences_ns + writing_ns + copied_bytes / copy_bytes_per_ns};

  // Where only some of a host's ranks use the network and all are as busy, the others use the links within.
  const double within = phase.ranks == 0 && phase.sharers < per_host ? 1 : 1 - phase.remote;
  load.link_ns = blocks_ * within * messages * bytes / machine_.link_bytes_per_ns;
  double queueing_ns = load.link_ns - writing_ns;

  if (proxied > 0) {
    const double slices = pieces * slices_in(piece_bytes, proxied_slice_bytes), slice_bytes = bytes / slices;
    const bool is_short = piece_bytes <= short_proxied_bytes && blocks_ == 1;
    const double in_a_queue =
        slices * (phase.remote_peers > 0 ? std::max(1.0, proxied * messages / phase.remote_peers) : 1);
    const double wire_ns = in_a_queue * slice_bytes / machine_.adapter_bytes_per_ns;
    const double waiting_ns = in_a_queue * ((is_short ? short_flight_ns : flight_ns) + 2 * proxy_slice_ns) + wire_ns +
                              (in_a_queue + 1) * slice_bytes / copy_bytes_per_ns;
    const bool crosses_rails = !stays_on_rails_ && per_host > 1 && machine_.adapters > 1;
    load.adapter_ns = blocks_ * phase.remote * messages * bytes * std::ceil(phase.sharers / machine_.adapters) *
                      (crosses_rails ? off_rail_penalty : 1) / machine_.adapter_bytes_per_ns;
    load.proxy_ns = blocks_ * proxied * (phase.sends + phase.receives) * slices * proxy_slice_ns;
    const double across_ns =
        waiting_ns + std::max({0.0, load.adapter_ns - wire_ns, load.proxy_ns - 2 * in_a_queue * proxy_slice_ns});
    queueing_ns = std::max(queueing_ns, across_ns - load.alone_ns);
    load.in_step_ns = load.alone_ns + std::max(0.0, queueing_ns);
    load.alone_ns = std::max(load.alone_ns, waiting_ns);
  } else {
    load.in_step_ns = load.alone_ns + std::max(0.0, queueing_ns);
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
  const double ns = pieces * slices_in(bytes / pieces, proxied_slice_bytes) * trips * flight_ns + wire_ns;
  const double copying_ns = 2 * bytes / copy_bytes_per_ns;
  add_load(times, {.alone_ns = ns + copying_ns,
                   .in_step_ns = blocks_ * ns + copying_ns,
                   .adapter_ns = blocks_ * wire_ns,
                   .proxy_ns = blocks_ * ns});
}

void GpuEstimate::add_load(double times, const Load& load) {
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
    const double busiest_ns = std::max({row_.alone_ns, row_.link_ns, row_.adapter_ns, row_.proxy_ns});
    ns = rows_ * busiest_ns + 0.5 * row_.in_step_ns;
  }
  return {choice_taking(ns * (peers_ > many_peers ? many_peers_penalty : 1)), blocks_, window_bytes_, stagger_bytes_};
}

}  // namespace tutti::plan
