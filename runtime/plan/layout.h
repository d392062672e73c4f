// What each collective's buffers hold, and how they alias in place: the rules of tutti.h in terms of chunks.
#pragma once

#include "plan/plan.h"

namespace tutti::plan {

constexpr Chunk input(int index) { return {Buffer::input, static_cast<uint32_t>(index)}; }
constexpr Chunk output(int index) { return {Buffer::output, static_cast<uint32_t>(index)}; }
constexpr Chunk scratch(int index) { return {Buffer::scratch, static_cast<uint32_t>(index)}; }
constexpr Chunk wire(int index) { return {Buffer::wire, static_cast<uint32_t>(index)}; }
constexpr Chunk operator+(Chunk chunk, int offset) {
  return {chunk.buffer, static_cast<uint32_t>(chunk.index + offset)};
}

constexpr bool is_scan(Collective collective) {
  return collective == Collective::scan || collective == Collective::exclusive_scan;
}

constexpr bool reduces(Collective collective) {
  return collective == Collective::all_reduce || collective == Collective::reduce ||
         collective == Collective::reduce_scatter || is_scan(collective);
}

// Whether the plan cuts the buffers into chunks. Otherwise a chunk is a rank's block.
constexpr bool cuts_buffers(Collective collective) {
  return collective == Collective::all_reduce || collective == Collective::reduce ||
         collective == Collective::broadcast || is_scan(collective);
}

constexpr bool has_single_input_block(Collective collective) {
  return collective == Collective::all_gather || collective == Collective::gather;
}

constexpr bool has_single_output_block(Collective collective) {
  return collective == Collective::reduce_scatter || collective == Collective::scatter;
}

constexpr bool only_root_has_input(Collective collective) {
  return collective == Collective::broadcast || collective == Collective::scatter;
}

constexpr bool only_root_has_output(Collective collective) {
  return collective == Collective::reduce || collective == Collective::gather;
}

// How many ranks, from rank 0 on, contribute to a rank's output in a collective that reduces. With none it has no
// output.
constexpr int contributors(Collective collective, int rank, int size) {
  return collective == Collective::scan ? rank + 1 : collective == Collective::exclusive_scan ? rank : size;
}

// For a rank that works in place: one name for each piece of memory, whichever buffer it was reached through.
constexpr Chunk in_place_name(Collective collective, int rank, Chunk chunk) {
  if (has_single_output_block(collective)) return chunk.buffer == Buffer::output ? input(rank) : chunk;
  if (chunk.buffer != Buffer::input) return chunk;
  return has_single_input_block(collective) ? output(rank) : Chunk{Buffer::output, chunk.index};
}

}  // namespace tutti::plan
