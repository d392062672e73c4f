// How the threads of a launch share a buffer: in packs of 16 bytes, a GPU's widest access, wherever alignment allows,
// and element by element elsewhere. Neighbouring threads take neighbouring packs, so that their accesses coalesce.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "scalar/formats.h"

namespace tutti::kernels::gpu {

// One of the `count` threads that share a piece of work, over all their blocks.
struct Thread {
  size_t index;
  size_t count;
};

constexpr size_t kPackBytes = 16;

template <class Bits, int width>
struct alignas(sizeof(Bits) * width) Pack {
  Bits elements[width];
};

TUTTI_HOST_DEVICE uintptr_t address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// Whether two buffers reach a pack boundary at the same element.
TUTTI_HOST_DEVICE bool aligned_alike(const void* a, const void* b) {
  return (address(a) ^ address(b)) % kPackBytes == 0;
}

// `index` counts elements. Device code needs a typed access to get one wide instruction, and host code needs memcpy to
// keep the aliasing rules.
template <class Bits, int width>
TUTTI_HOST_DEVICE Pack<Bits, width> load_pack(const void* data, size_t index) {
  const auto* from = reinterpret_cast<const Pack<Bits, width>*>(static_cast<const Bits*>(data) + index);
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  return *from;
#else
  Pack<Bits, width> pack;
  memcpy(&pack, from, sizeof pack);
  return pack;
#endif
}

template <class Bits, int width>
TUTTI_HOST_DEVICE void store_pack(void* data, size_t index, Pack<Bits, width> pack) {
  auto* to = reinterpret_cast<Pack<Bits, width>*>(static_cast<Bits*>(data) + index);
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  *to = pack;
#else
  memcpy(to, &pack, sizeof pack);
#endif
}

// Calls visit(width, index) for this thread's share of `count` elements; `width` is an integral_constant. `in_step`
// says that every other buffer is aligned like `out`.
template <class Bits, class Visitor>
TUTTI_HOST_DEVICE void for_each_pack(Thread thread, const void* out, size_t count, bool in_step, Visitor visit) {
  constexpr int kWidth = kPackBytes / sizeof(Bits);
  const size_t to_boundary = (0 - address(out)) % kPackBytes / sizeof(Bits);
  const size_t head = in_step && to_boundary < count ? to_boundary : count;
  const size_t packed = (count - head) / kWidth * kWidth;
  for (size_t i = thread.index * kWidth; i < packed; i += thread.count * kWidth) {
    visit(std::integral_constant<int, kWidth>{}, head + i);
  }
  for (size_t i = thread.index; i < count - packed; i += thread.count) {
    visit(std::integral_constant<int, 1>{}, i < head ? i : i + packed);
  }
}

}  // namespace tutti::kernels::gpu
