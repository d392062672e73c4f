// Compiles the kernels for each SIMD target, and chooses among the targets at run time.
#include "cpu/reduce.h"

#include <algorithm>
#include <cstring>

#include "cpu/select_kernel.h"

// Further targets would add compile time and no speed. The last two stand for "no SIMD".
#ifdef TUTTI_ONE_SIMD_TARGET
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#else
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/reduce.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

namespace tutti::kernels::HWY_NAMESPACE {

Reduce find_on_target(tutti_type_t type, tutti_op_t op) { return select_kernel<ScalarKernel>(type, op); }
void stream_on_target(uint8_t* out, const uint8_t* in, size_t bytes) { std::memcpy(out, in, bytes); }
const char* name_of_target() { return "scalar"; }

}  // namespace tutti::kernels::HWY_NAMESPACE

#else

#include "cpu/simd_kernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {

Reduce find_on_target(tutti_type_t type, tutti_op_t op) { return select_kernel<SimdKernel>(type, op); }

void stream_on_target(uint8_t* out, const uint8_t* in, size_t bytes) {
  // Only whole cache lines are streamed: a partial one would go to memory in pieces.
  constexpr size_t kLine = 64;
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(out) % kLine);
  const size_t end = head + (bytes - head) / kLine * kLine;
  const Tag<uint8_t> d;
  std::memcpy(out, in, head);
  for (size_t at = head; at < end; at += kVectorBytes) hn::Stream(hn::LoadU(d, in + at), d, out + at);
  std::memcpy(out + end, in + end, bytes - end);
  // Streamed stores are weakly ordered. After the fence, the caller's release store publishes them like any others.
  hwy::FlushStream();
}

const char* name_of_target() { return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET); }

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#if HWY_ONCE
namespace tutti::kernels {

HWY_EXPORT(find_on_target);
HWY_EXPORT(stream_on_target);
HWY_EXPORT(name_of_target);

Reduce find_reduce(tutti_type_t type, tutti_op_t op) { return HWY_DYNAMIC_DISPATCH(find_on_target)(type, op); }

void stream_copy(void* out, const void* in, size_t bytes) {
  if (bytes == 0) return;
  HWY_DYNAMIC_DISPATCH(stream_on_target)(static_cast<uint8_t*>(out), static_cast<const uint8_t*>(in), bytes);
}

const char* simd_target() { return HWY_DYNAMIC_DISPATCH(name_of_target)(); }

}  // namespace tutti::kernels
#endif
