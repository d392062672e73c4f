#include "plan/gpu_traffic.h"

#include <algorithm>
#include <functional>
#include <map>
#include <unordered_map>

#include "plan/layout.h"

namespace tutti::plan {
namespace {

using kernels::gpu::Windows;

// Calls visit(window, times) for windows that together stand for all. Only the first and last rows differ.
void for_windows(const Windows& windows, auto visit) {
  const size_t blocks = windows.blocks, rows = windows.total_bytes / (blocks * windows.window_bytes);
  for (size_t index = 0; windows.has(index);) {
    const size_t times = index == blocks && rows > 1 ? (rows - 1) * blocks : 1;
    visit(index, times);
    index += times;
  }
}

// The sends of all ranks that move the same chunks.
struct Sends {
  Step step;
  size_t bytes = 0;  // Of each, in all windows.
  size_t count = 0;
};

size_t median_slice(const std::map<size_t, double, std::greater<>>& bytes_by_slice) {
  double remaining = 0;
  for (const auto& [slice, bytes] : bytes_by_slice) remaining += bytes / 2;
  for (const auto& [slice, bytes] : bytes_by_slice) {
    remaining -= bytes;
    if (remaining <= 0) return slice;
  }
  return 0;
}

}  // namespace

Windows windows_of(const Query& query, const GpuChoice& chosen, uint32_t chunk_count) {
  return {.total_bytes = query.collective == Collective::barrier ? 0 : query.bytes,
          .window_bytes = chosen.window_bytes,
          .blocks = chosen.blocks,
          .chunk_count = chunk_count,
          .element_shift = 0,
          .stagger_bytes = chosen.stagger_bytes,
          .chunk_mask = chunk_mask_of(chosen)};
}

Messages messages_of(Collective collective, const Windows& windows, size_t window, const Step& step) {
  const kernels::gpu::Window part = windows.at(window);
  if (!cuts_buffers(collective))
    return windows.has(1) ? Messages{step.run, part.bytes} : Messages{1, step.run * part.bytes};
  const auto begin_of = [&](size_t chunk) { return std::min(chunk * part.chunk_bytes, part.bytes); };
  const size_t bytes = begin_of(step.logical + step.run) - begin_of(step.logical);
  return {bytes > 0 || window == 0 ? 1U : 0U, bytes};
}

int adapter_of(const Shape& shape, int adapters, int rank) {
  const RankList ring = shape.ring_on(shape.host_of(rank));
  return static_cast<int>(static_cast<size_t>(ring.index_of(rank)) * adapters / ring.size());
}

GpuTraffic count_traffic(const Query& query, const GpuChoice& chosen, const Shape& shape, const GpuMachine& machine,
                         int root) {
  const Collective collective = query.collective;
  const Windows windows =
      windows_of(query, chosen, build(collective, chosen.choice, shape, {.root = root}).chunk_count);
  const bool has_network = shape.host_count() > 1;
  const auto messages_in = [&](size_t window, const Step& step) {
    Messages messages = messages_of(collective, windows, window, step);
    if (step.gives_wire()) messages.bytes = static_cast<size_t>(static_cast<double>(messages.bytes) * query.wire_share);
    return messages;
  };
  std::unordered_map<uint64_t, Sends> sends;
  GpuTraffic traffic;
  for (int host = 0; host < shape.host_count(); ++host) {
    std::map<int, size_t> adapter_bytes;
    for (const int rank : shape.ranks_on(host)) {
      size_t& sent_bytes = adapter_bytes[adapter_of(shape, machine.adapters, rank)];
      for (const Step& step : build(collective, chosen.choice, shape, {rank, root}).steps) {
        if (step.action != Action::send && step.action != Action::network_reduce) continue;
        if (has_network && shape.host_of(step.peer) == host) continue;
        Sends& same = sends[uint64_t{cuts_buffers(collective) ? step.logical : 0} << 32 | step.run];
        if (same.count++ == 0) {
          same.step = step;
          for_windows(windows, [&](size_t window, size_t times) {
            const Messages messages = messages_in(window, step);
            same.bytes += times * messages.count * messages.bytes;
          });
        }
        if (has_network) sent_bytes += same.bytes;
      }
      traffic.busiest_adapter_bytes = std::max(traffic.busiest_adapter_bytes, sent_bytes);
    }
  }

  const size_t most_bytes = has_network || !machine.maps_peers ? proxied_slice_bytes : mapped_slice_bytes;
  std::map<size_t, double, std::greater<>> bytes_by_slice;
  for (const auto& entry : sends) {
    for_windows(windows, [&](size_t window, size_t times) {
      const Messages messages = messages_in(window, entry.second.step);
      const double count = static_cast<double>(times * messages.count) * static_cast<double>(entry.second.count);
      const size_t rest = messages.bytes % most_bytes;
      if (messages.bytes > rest) bytes_by_slice[most_bytes] += count * static_cast<double>(messages.bytes - rest);
      bytes_by_slice[rest] += count * static_cast<double>(rest);
    });
  }
  traffic.slice_bytes = median_slice(bytes_by_slice);
  return traffic;
}

}  // namespace tutti::plan
