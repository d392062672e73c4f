// Asks for cache lines ahead of their use. Addresses need not be valid.
#pragma once

#include <cstddef>

#include "support/mapping.h"

namespace tutti {

// Into the second level, which keeps more requests under way than the first.
inline void prefetch_to_read(const std::byte* data, size_t bytes) {
  for (size_t at = 0; at < bytes; at += cache_line_bytes) __builtin_prefetch(data + at, 0, 2);
}

// Takes the lines away from other cores, so that a later write need not.
inline void prefetch_to_write(const std::byte* data, size_t bytes) {
  for (size_t at = 0; at < bytes; at += cache_line_bytes) {
#if defined(__x86_64__)
    // The builtin gives this only with -mprfchw. CPUs without the instruction skip it.
    asm volatile("prefetchw %a0" : : "p"(data + at));
#else
    __builtin_prefetch(data + at, 1, 3);
#endif
  }
}

}  // namespace tutti
