// Asks for cache lines ahead of their use. Addresses need not be valid.
#pragma once

#include <cstddef>

namespace tutti::kernels {

inline constexpr size_t bytes_in_a_line = 64;
// How far ahead a loop asks: about what it moves while one line comes from memory, with ten under way.
inline constexpr size_t write_ahead_bytes = 1024;
inline constexpr size_t read_ahead_bytes = 2048;
// In anything shorter, most of the lines asked for would lie beyond its end.
inline constexpr size_t least_prefetched_bytes = 2 * read_ahead_bytes;

// Into the second level, which keeps more requests under way than the first.
inline void prefetch_to_read(const void* line) { __builtin_prefetch(line, 0, 2); }

// Takes the line away from other cores, so that a later write need not.
inline void prefetch_to_write(const void* line) {
#if defined(__x86_64__)
  // The builtin gives this only with -mprfchw. CPUs without the instruction skip it.
  asm volatile("prefetchw %a0" : : "p"(line));
#else
  __builtin_prefetch(line, 1, 3);
#endif
}

inline void prefetch_to_write(const void* data, size_t bytes) {
  for (size_t at = 0; at < bytes; at += bytes_in_a_line) prefetch_to_write(static_cast<const char*>(data) + at);
}

}  // namespace tutti::kernels
