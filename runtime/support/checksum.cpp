#include "support/checksum.h"

#ifndef __clang__
// GCC 12 warns of its own header for AVX-512.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tutti {

uint64_t checksum_avx2(const void* data, size_t bytes, uint64_t seed);
uint64_t checksum_avx512f(const void* data, size_t bytes, uint64_t seed);

// On x86-64 this file is also compiled for each of those two, which give the same values several times faster.
#ifdef TUTTI_CHECKSUM_VARIANT
uint64_t TUTTI_CHECKSUM_VARIANT(const void* data, size_t bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(data, bytes, seed);
}
#else
uint64_t checksum(const void* data, size_t bytes, uint64_t seed) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return checksum_avx512f(data, bytes, seed);
  if (__builtin_cpu_supports("avx2")) return checksum_avx2(data, bytes, seed);
#endif
  return XXH3_64bits_withSeed(data, bytes, seed);
}
#endif

}  // namespace tutti
