// Words through which a kernel talks to the host, to other GPUs and to its own other blocks.
//
// On a GPU an access is volatile, and orders nothing without a fence; the emulated device is as weak. On the host every
// read acquires and every write releases, since ThreadSanitizer does not follow fences.
#pragma once

#include <cstdint>

#include "gpu/emulation.h"
#include "scalar/formats.h"

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define TUTTI_ON_GPU 1
#else
#define TUTTI_ON_GPU 0
#endif

namespace tutti::kernels::gpu {

// 8 bytes of data with a flag in each half. Only 8 bytes are sure to arrive together, so neither half needs a fence.
struct alignas(16) Line {
  uint64_t halves[2];
};
TUTTI_HOST_DEVICE uint32_t flag_for(uint64_t number) { return static_cast<uint32_t>(number) | 1U << 31; }

#if TUTTI_ON_GPU

__device__ inline void fence() { __threadfence_system(); }
__device__ inline void fence_within_gpu() { __threadfence(); }
__device__ inline uint64_t read_word(const uint64_t& word) { return *static_cast<const volatile uint64_t*>(&word); }
__device__ inline void write_word(uint64_t& word, uint64_t value) { *static_cast<volatile uint64_t*>(&word) = value; }
// For words that only this GPU changes. They give the value before.
__device__ inline uint64_t add_to_word(uint64_t& word, uint64_t value) {
  return atomicAdd(reinterpret_cast<unsigned long long*>(&word), static_cast<unsigned long long>(value));
}
__device__ inline uint64_t set_in_word(uint64_t& word, uint64_t bits) {
  return atomicOr(reinterpret_cast<unsigned long long*>(&word), static_cast<unsigned long long>(bits));
}
__device__ inline uint64_t replace_in_word(uint64_t& word, uint64_t expected, uint64_t value) {
  return atomicCAS(reinterpret_cast<unsigned long long*>(&word), static_cast<unsigned long long>(expected),
                   static_cast<unsigned long long>(value));
}

#else

#if defined(TUTTI_EMULATED_GPU)
inline void fence() { emulation::fence(emulation::Scope::system); }
inline void fence_within_gpu() { emulation::fence(emulation::Scope::gpu); }
using emulation::read_word;
using emulation::settle;
using emulation::write_word;
#else
TUTTI_HOST_DEVICE void fence() {}
TUTTI_HOST_DEVICE void fence_within_gpu() {}
TUTTI_HOST_DEVICE uint64_t read_word(const uint64_t& word) { return __atomic_load_n(&word, __ATOMIC_ACQUIRE); }
TUTTI_HOST_DEVICE void write_word(uint64_t& word, uint64_t value) { __atomic_store_n(&word, value, __ATOMIC_RELEASE); }
TUTTI_HOST_DEVICE void settle(uint64_t& /*word*/) {}
#endif

TUTTI_HOST_DEVICE uint64_t add_to_word(uint64_t& word, uint64_t value) {
  settle(word);
  return __atomic_fetch_add(&word, value, __ATOMIC_ACQ_REL);
}
TUTTI_HOST_DEVICE uint64_t set_in_word(uint64_t& word, uint64_t bits) {
  settle(word);
  return __atomic_fetch_or(&word, bits, __ATOMIC_ACQ_REL);
}
TUTTI_HOST_DEVICE uint64_t replace_in_word(uint64_t& word, uint64_t expected, uint64_t value) {
  settle(word);
  __atomic_compare_exchange_n(&word, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  return expected;
}

#endif

// Release: pairs with an acquire on the host, or with a read and a fence in a kernel.
TUTTI_DEVICE void release_word(uint64_t& word, uint64_t value) {
  fence();
  write_word(word, value);
}

TUTTI_DEVICE void write_line(Line& line, uint64_t data, uint32_t flag) {
  const uint64_t low = uint64_t{flag} << 32 | static_cast<uint32_t>(data);
  const uint64_t high = uint64_t{flag} << 32 | data >> 32;
#if defined(__CUDA_ARCH__)
  asm volatile("st.volatile.v2.u64 [%0], {%1, %2};" ::"l"(&line), "l"(low), "l"(high) : "memory");
#else
  write_word(line.halves[0], low);
  write_word(line.halves[1], high);
#endif
}

// False until both halves carry the flag.
TUTTI_DEVICE bool read_line(const Line& line, uint32_t flag, uint64_t& data) {
  uint64_t low = 0, high = 0;
#if defined(__CUDA_ARCH__)
  asm volatile("ld.volatile.v2.u64 {%0, %1}, [%2];" : "=l"(low), "=l"(high) : "l"(&line) : "memory");
#else
  low = read_word(line.halves[0]);
  high = read_word(line.halves[1]);
#endif
  data = high << 32 | static_cast<uint32_t>(low);
  return low >> 32 == flag && high >> 32 == flag;
}

}  // namespace tutti::kernels::gpu
