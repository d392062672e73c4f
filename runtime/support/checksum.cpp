#include "support/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tutti {

uint64_t checksum_with_avx2(const void* data, size_t bytes, uint64_t seed);

// On x86-64 this file is compiled a second time with AVX2, which doubles the speed and gives the same values.
#ifdef TUTTI_CHECKSUM_WITH_AVX2
uint64_t checksum_with_avx2(const void* data, size_t bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(data, bytes, seed);
}
#else
uint64_t checksum(const void* data, size_t bytes, uint64_t seed) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return checksum_with_avx2(data, bytes, seed);
#endif
  return XXH3_64bits_withSeed(data, bytes, seed);
}
#endif

}  // namespace tutti
