// How the threads of a launch share a buffer: in packs of 16 bytes, a GPU's widest access, wherever alignment allows,
// and element by element elsewhere. Neighbouring threads take neighbouring packs, so that their accesses coalesce.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "gpu/emulation.h"
#include "scalar/formats.h"

namespace tutti::kernels::gpu {

// One of the `count` threads that share a piece of work, over all their blocks.
struct Thread {
  size_t index;
  size_t count;
};

constexpr size_t pack_bytes = 16;

template <class Bits, int width>
struct alignas(sizeof(Bits) * width) Pack {
  Bits elements[width];
};

TUTTI_HOST_DEVICE uintptr_t address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

TUTTI_HOST_DEVICE size_t least(size_t a, size_t b) { return a < b ? a : b; }

// Whether two buffers reach a pack boundary at the same element.
TUTTI_HOST_DEVICE bool aligned_alike(const void* a, const void* b) {
  return (address(a) ^ address(b)) % pack_bytes == 0;
}

// `index` counts elements. Device code needs a typed access to get one wide instruction, and host code needs memcpy to
// keep the aliasing rules.
template <class Bits, int width>
TUTTI_HOST_DEVICE Pack<Bits, width> load_pack(const void* data, size_t index) {
  const auto* from = reinterpret_cast<const Pack<Bits, width>*>(static_cast<const Bits*>(data) + index);
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  return *from;
#elif defined(TUTTI_EMULATED_GPU)
  Pack<Bits, width> pack;
  emulation::load(&pack, from, sizeof pack);
  return pack;
#else
  Pack<Bits, width> pack;
  memcpy(&pack, from, sizeof pack);
  return pack;
#endif
}

// A whole pack, as registers hold it. Taking narrower elements out of it waits for the load, so code that wants several
// loads in flight keeps them in this form until it has issued them all.
using Words = Pack<uint32_t, pack_bytes / sizeof(uint32_t)>;

template <class Bits>
TUTTI_HOST_DEVICE Words load_words(const void* data, size_t index) {
  return load_pack<uint32_t, pack_bytes / sizeof(uint32_t)>(static_cast<const Bits*>(data) + index, 0);
}

template <class Bits>
TUTTI_HOST_DEVICE auto elements_of(Words words) {
  return reinterpret<Pack<Bits, pack_bytes / sizeof(Bits)>>(words);
}

template <class Bits, int width>
TUTTI_HOST_DEVICE void store_pack(void* data, size_t index, Pack<Bits, width> pack) {
  auto* to = reinterpret_cast<Pack<Bits, width>*>(static_cast<Bits*>(data) + index);
#if defined(__CUDA_ARCH__)
  if constexpr (sizeof pack == pack_bytes) {
    // Left to itself, nvcc 13 stores many of these element by element.
    const auto [a, b, c, d] = reinterpret<uint4>(pack);
    asm volatile("st.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
  } else {
    *to = pack;
  }
#elif defined(__HIP_DEVICE_COMPILE__)
  *to = pack;
#elif defined(TUTTI_EMULATED_GPU)
  emulation::store(to, &pack, sizeof pack);
#else
  memcpy(to, &pack, sizeof pack);
#endif
}

// `count` elements, of which `packed` follow the first `head` in whole packs.
struct Split {
  size_t count;
  size_t head;
  size_t packed;
};

// `in_step` says that every other buffer is aligned like `out`.
template <class Bits>
TUTTI_HOST_DEVICE Split split_into_packs(const void* out, size_t count, bool in_step) {
  constexpr size_t pack_width = pack_bytes / sizeof(Bits);
  const size_t to_boundary = (0 - address(out)) % pack_bytes / sizeof(Bits);
  const size_t head = in_step && to_boundary < count ? to_boundary : count;
  return {count, head, (count - head) / pack_width * pack_width};
}

// Calls store(index, load(index)) for this thread's packs. It loads `depth` of them before it stores any, since a few
// blocks fill a link only with many loads in flight.
template <class Bits, int depth, class Load, class Store>
TUTTI_HOST_DEVICE void for_each_pack(Thread thread, Split split, Load load, Store store) {
  constexpr size_t pack_width = pack_bytes / sizeof(Bits);
  const size_t stride = thread.count * pack_width;
  const size_t end = split.head + split.packed;
  TUTTI_NO_UNROLL
  for (size_t first = split.head + thread.index * pack_width; first < end; first += depth * stride) {
    decltype(load(0)) loaded[depth] = {};
    TUTTI_UNROLL
    for (int i = 0; i < depth; ++i) {
      if (first + i * stride < end) loaded[i] = load(first + i * stride);
    }
    TUTTI_UNROLL
    for (int i = 0; i < depth; ++i) {
      if (first + i * stride < end) store(first + i * stride, loaded[i]);
    }
  }
}

// Calls visit(index) for this thread's elements outside the packs.
template <class Visitor>
TUTTI_HOST_DEVICE void for_each_loose(Thread thread, Split split, Visitor visit) {
  TUTTI_NO_UNROLL
  for (size_t i = thread.index; i < split.count - split.packed; i += thread.count) {
    visit(i < split.head ? i : i + split.packed);
  }
}

}  // namespace tutti::kernels::gpu
