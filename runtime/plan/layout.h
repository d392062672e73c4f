// What each collective's buffers hold, and how they alias in place: the rules of tutti.h in terms of chunks.
#pragma once

#include "plan/plan.h"

namespace tutti::plan {

constexpr Chunk input(int index) { return {Buffer::input, static_cast<uint32_t>(index)}; }
constexpr Chunk output(int index) { return {Buffer::output, static_cast<uint32_t>(index)}; }
constexpr Chunk scratch(int index) { return {Buffer::scratch, static_cast<uint32_t>(index)}; }
constexpr Chunk operator+(Chunk chunk, int offset) {
  return {chunk.buffer, static_cast<uint32_t>(chunk.index + offset)};
}

constexpr bool reduces(Collective collective) {
  return collective == Collective::all_reduce || collective == Collective::reduce ||
         collective == Collective::reduce_scatter;
}

// Whether the plan cuts the buffers into chunks. Otherwise a chunk is a rank's block.
constexpr bool cuts_buffers(Collective collective) {
  return collective == Collective::all_reduce || collective == Collective::reduce ||
         collective == Collective::broadcast;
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

// For a rank that works in place: one name for each piece of memory, whichever buffer it was reached through.
constexpr Chunk in_place_name(Collective collective, int rank, Chunk chunk) {
  if (has_single_output_block(collective)) return chunk.buffer == Buffer::output ? input(rank) : chunk;
  if (chunk.buffer != Buffer::input) return chunk;
  return has_single_input_block(collective) ? output(rank) : Chunk{Buffer::output, chunk.index};
}

}  // namespace tutti::plan
