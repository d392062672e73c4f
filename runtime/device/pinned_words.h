// The host's side of gpu/signals.h.
#pragma once

#include <atomic>

namespace tutti::device {

// Acquire: pairs with release_word() in a kernel.
inline uint64_t read(uint64_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }

// Release: pairs with a read and a fence in a kernel.
template <typename Word>
void publish(Word& word, std::type_identity_t<Word> value) {
  std::atomic_ref(word).store(value, std::memory_order_release);
}

}  // namespace tutti::device
