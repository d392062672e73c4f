// How a collective's data is cut among the blocks of its kernel. Pure arithmetic, for kernels and for the host.
//
// A block runs the whole plan on one window of the data at a time: block b takes windows b, b + blocks, and so on.
// Where a plan cuts its buffers, it cuts each window. Otherwise a window is the same stretch of every rank's block.
//
// Blocks with equal windows would all use the links within a host, and then all the network. A stagger keeps them out
// of step: block b puts (blocks - 1 - b) x stagger_bytes of its first window off to an extra window at the end.
#pragma once

#include <cstddef>
#include <cstdint>

#include "scalar/formats.h"

namespace tutti::kernels::gpu {

struct Window {
  size_t begin;
  size_t bytes;
  size_t chunk_bytes;  // Of a full chunk.
};

struct Windows {
  size_t total_bytes;   // Of the buffer where the plan cuts it, else of the longest block that this rank knows of.
  size_t window_bytes;  // A multiple of 64.
  uint32_t blocks;
  uint32_t chunk_count;  // 1 where the plan does not cut its buffers.
  uint32_t element_shift;
  size_t stagger_bytes = 0;  // A multiple of 64, at most window_bytes / blocks. 0 unless all ranks have one total.
  uint32_t chunk_mask = 0;   // A full chunk's length is rounded up until these low bits are clear.

  // Even a call without data has window 0, whose messages carry its signature.
  TUTTI_HOST_DEVICE bool has(size_t index) const { return index == 0 || begin_of(index) < total_bytes; }
  TUTTI_HOST_DEVICE size_t begin_of(size_t index) const {
    if (stagger_bytes == 0) return index * window_bytes;
    const size_t row_bytes = blocks * window_bytes, first_extra = (total_bytes + row_bytes - 1) / row_bytes * blocks;
    if (index <= first_extra) return index * window_bytes - put_off_by(index);
    return first_extra * window_bytes - put_off_by(blocks) + put_off_by(index - first_extra);
  }

  // Chunks are cut as on the host, so that a call of one window has the host's bits.
  TUTTI_HOST_DEVICE Window at(size_t index) const {
    const size_t begin = begin_of(index), end = begin_of(index + 1);
    const size_t bytes = (end < total_bytes ? end : total_bytes) - begin;
    if (chunk_count == 1) return {begin, bytes, rounded_up(bytes, chunk_mask)};
    const size_t chunk_bytes = ((bytes >> element_shift) + chunk_count - 1) / chunk_count << element_shift;
    return {begin, bytes, rounded_up(chunk_bytes, chunk_mask | (chunk_bytes > 1024 ? 63 : 0))};
  }

  TUTTI_HOST_DEVICE static size_t rounded_up(size_t bytes, size_t mask) { return (bytes + mask) & ~mask; }

  // By the first `count` blocks together.
  TUTTI_HOST_DEVICE size_t put_off_by(size_t count) const {
    const size_t first = count < blocks ? count : blocks;
    return first * (2 * size_t{blocks} - 1 - first) / 2 * stagger_bytes;
  }
};

}  // namespace tutti::kernels::gpu
