#include "call.h"

#include <numeric>

#include "support/types.h"

namespace tutti::bench {
namespace {

// Uneven blocks alternate between three halves and one half of the mean. In an all-to-all the list turns with the
// rank, so that two ranks exchange equal counts, as a call in place requires.
std::vector<size_t> block_counts(const Call& call, int rank) {
  std::vector<size_t> counts(call.ranks, call.count);
  if (!call.collective.uneven) return counts;
  const int turn = call.collective.pattern == Pattern::all_to_all ? rank : 0;
  for (int peer = 0; peer < call.ranks; ++peer) {
    const int position = (peer + turn) % call.ranks;
    if (position % 2 == 1) {
      counts[peer] -= call.count / 2;
    } else if (position + 1 < call.ranks) {
      counts[peer] += call.count / 2;
    }
  }
  return counts;
}

std::vector<size_t> packed_offsets(const std::vector<size_t>& counts) {
  std::vector<size_t> offsets(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(), size_t{0});
  return offsets;
}

}  // namespace

bool Series::is_compressible() const {
  return (collective.pattern == Pattern::all_reduce || collective.pattern == Pattern::reduce_scatter) &&
         (op == TUTTI_SUM || op == TUTTI_AVG) && tutti::is_compressible(type);
}

Call make_call(const Series& series, size_t count, bool in_place, int rank, int ranks, std::byte* first,
               std::byte* second) {
  Call call{series, rank, ranks, count, in_place, first, in_place ? first : second, count, count};
  if (!series.collective.has_blocks()) return call;
  call.counts = block_counts(call, rank);
  call.offsets = packed_offsets(call.counts);
  call.in_count = call.out_count = count * ranks;
  const size_t own_offset_bytes = in_place ? call.offsets[rank] * tutti_type_size(series.type) : 0;
  const Pattern pattern = series.collective.pattern;
  if (pattern == Pattern::all_gather || pattern == Pattern::gather) {
    call.in += own_offset_bytes;
    call.in_count = call.counts[rank];
  } else if (pattern == Pattern::reduce_scatter || pattern == Pattern::scatter) {
    call.out += own_offset_bytes;
    call.out_count = call.counts[rank];
  }
  return call;
}

std::vector<Segment> expected_segments(const Call& call, int root) {
  std::vector<Segment> segments;
  switch (call.collective.pattern) {
    case Pattern::reduce:
      if (call.rank != root) break;
      [[fallthrough]];
    case Pattern::all_reduce:
      return {{0, call.count, 0, 0, call.ranks}};
    case Pattern::scan:
      return {{0, call.count, 0, 0, call.rank + 1}};
    case Pattern::exclusive_scan:
      if (call.rank == 0) break;
      return {{0, call.count, 0, 0, call.rank}};
    case Pattern::broadcast:
      return {{0, call.count, root, 0}};
    case Pattern::gather:
      if (call.rank != root) break;
      [[fallthrough]];
    case Pattern::all_gather:
      for (int peer = 0; peer < call.ranks; ++peer)
        segments.push_back({call.offsets[peer], call.counts[peer], peer, 0});
      break;
    case Pattern::reduce_scatter:
      return {{0, call.out_count, 0, call.offsets[call.rank], call.ranks}};
    case Pattern::scatter:
      return {{0, call.out_count, root, call.offsets[call.rank]}};
    case Pattern::all_to_all:
      for (int peer = 0; peer < call.ranks; ++peer) {
        const size_t source_offset = packed_offsets(block_counts(call, peer))[call.rank];
        segments.push_back({call.offsets[peer], call.counts[peer], peer, source_offset});
      }
      break;
    case Pattern::send_recv:
    case Pattern::exchange:
      return {{0, call.count, call.previous_rank(), 0}};
    case Pattern::barrier:
      break;
  }
  return segments;
}

}  // namespace tutti::bench
