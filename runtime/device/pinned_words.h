// The host's side of gpu/signals.h.
#pragma once

#include <atomic>
#include <optional>

#include "gpu/signals.h"

namespace tutti::device {

// Acquire: pairs with release_word() in a kernel.
inline uint64_t read(uint64_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }

// Release: pairs with a read and a fence in a kernel.
inline void publish(uint64_t& word, uint64_t value) { std::atomic_ref(word).store(value, std::memory_order_release); }

inline std::optional<uint64_t> read(kernels::gpu::Line& line, uint32_t flag) {
  const uint64_t low = read(line.halves[0]), high = read(line.halves[1]);
  if (low >> 32 != flag || high >> 32 != flag) return std::nullopt;
  return high << 32 | static_cast<uint32_t>(low);
}

inline void publish(kernels::gpu::Line& line, uint64_t data, uint32_t flag) {
  publish(line.halves[0], uint64_t{flag} << 32 | static_cast<uint32_t>(data));
  publish(line.halves[1], uint64_t{flag} << 32 | data >> 32);
}

}  // namespace tutti::device
