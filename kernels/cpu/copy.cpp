#include "cpu/copy.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cpu/prefetch.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/copy.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {

HWY_INLINE void copy_line(uint8_t* to, const uint8_t* from) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  std::memcpy(to, from, bytes_in_a_line);
#else
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::CappedTag<uint8_t, bytes_in_a_line> d;
  for (size_t at = 0; at < bytes_in_a_line; at += hn::Lanes(d)) hn::StoreU(hn::LoadU(d, from + at), d, to + at);
#endif
}

void copy_lines(uint8_t* to, const uint8_t* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += bytes_in_a_line) {
    prefetch_to_read(from + at + read_ahead_bytes);
    prefetch_to_write(to + at + write_ahead_bytes);
    copy_line(to + at, from + at);
  }
}

void copy_lines_at_hand(uint8_t* to, const uint8_t* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += bytes_in_a_line) copy_line(to + at, from + at);
}

void stream_lines(uint8_t* to, const uint8_t* from, size_t bytes) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::CappedTag<uint8_t, bytes_in_a_line> d;
  for (size_t at = 0; at < bytes; at += hn::Lanes(d)) hn::Stream(hn::LoadU(d, from + at), d, to + at);
  hwy::FlushStream();
}

void relay_lines(uint8_t* to, uint8_t* area, const uint8_t* refill, size_t bytes, Copy beside) {
  prefetch_to_write(area, HWY_MIN(bytes, write_ahead_bytes));
  for (size_t at = 0; at < bytes; at += bytes_in_a_line) {
    prefetch_to_write(area + at + write_ahead_bytes);
    prefetch_to_write(to + at + write_ahead_bytes);
    copy_line(to + at, area + at);
    if (beside.to != nullptr)
      copy_line(static_cast<uint8_t*>(beside.to) + at, static_cast<const uint8_t*>(beside.from) + at);
    if (refill == nullptr) continue;
    prefetch_to_read(refill + at + read_ahead_bytes);
    copy_line(area + at, refill + at);
  }
}

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::kernels {

HWY_EXPORT(copy_lines);
HWY_EXPORT(copy_lines_at_hand);
HWY_EXPORT(stream_lines);
HWY_EXPORT(relay_lines);

namespace {

void copy_tail(void* to, const void* from, size_t bytes) {
  const size_t left = bytes % bytes_in_a_line, at = bytes - left;
  if (left != 0) std::memcpy(static_cast<char*>(to) + at, static_cast<const char*>(from) + at, left);
}

#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define TUTTI_STRING_MOVES
const bool has_fast_string_moves = [] {
  unsigned a = 0, features = 0, c = 0, d = 0;
  return __get_cpuid_count(7, 0, &a, &features, &c, &d) != 0 && (features >> 9 & 1) != 0;
}();
#endif

}  // namespace

void copy_ahead(void* to, const void* from, size_t bytes) {
  const size_t line_bytes = bytes - bytes % bytes_in_a_line;
  HWY_DYNAMIC_DISPATCH(copy_lines)(static_cast<uint8_t*>(to), static_cast<const uint8_t*>(from), line_bytes);
  copy_tail(to, from, bytes);
}

void copy_few_pages(void* to, const void* from, size_t bytes) {
  const size_t line_bytes = bytes - bytes % bytes_in_a_line;
  HWY_DYNAMIC_DISPATCH(copy_lines_at_hand)(static_cast<uint8_t*>(to), static_cast<const uint8_t*>(from), line_bytes);
  copy_tail(to, from, bytes);
}

void copy_piece(void* to, const void* from, size_t bytes, size_t whole_bytes) {
  // The buffers of such a call outgrow a core's share of the last cache.
  if (whole_bytes >= 8 << 20) return write_past_caches(to, from, bytes);
  std::memcpy(to, from, bytes);
}

void overwrite(void* to, const void* from, size_t bytes) {
#ifdef TUTTI_STRING_MOVES
  // The C library avoids the instruction on many CPUs. Zen 3 and 4 crawl where, within a page, `to` is just ahead.
  const uintptr_t lead = (reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from)) % 4096;
  if (has_fast_string_moves && (lead == 0 || lead >= 32)) {
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
    return;
  }
#endif
  copy_ahead(to, from, bytes);
}

void write_past_caches(void* to, const void* from, size_t bytes) {
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % bytes_in_a_line), rest = bytes - head;
  uint8_t* lines = static_cast<uint8_t*>(to) + head;
  const uint8_t* source = static_cast<const uint8_t*>(from) + head;
  copy_tail(to, from, head);
  copy_tail(lines, source, rest);
  HWY_DYNAMIC_DISPATCH(stream_lines)(lines, source, rest - rest % bytes_in_a_line);
}

void relay(void* to, void* area, const void* refill, size_t bytes, Copy beside) {
  const auto on_target = HWY_DYNAMIC_DISPATCH(relay_lines);
  on_target(static_cast<uint8_t*>(to), static_cast<uint8_t*>(area), static_cast<const uint8_t*>(refill),
            bytes - bytes % bytes_in_a_line, beside);
  copy_tail(to, area, bytes);
  if (beside.to != nullptr) copy_tail(beside.to, beside.from, bytes);
  if (refill != nullptr) copy_tail(area, refill, bytes);
}

}  // namespace tutti::kernels
#endif
