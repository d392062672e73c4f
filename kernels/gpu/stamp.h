// What a message between GPUs says of its call: the call's signature, with its place in the group's order packed
// into the first word. The receiver compares it with its own before it uses the data.
#pragma once

#include <cstdint>

#include "scalar/formats.h"

namespace tutti::kernels::gpu {

struct Field {
  int shift;
  int bits;

  // It wraps.
  TUTTI_HOST_DEVICE constexpr uint64_t put(uint64_t value) const { return value % (uint64_t{1} << bits) << shift; }
  TUTTI_HOST_DEVICE constexpr uint64_t of(uint64_t word) const { return (word >> shift) % (uint64_t{1} << bits); }
};

struct Stamp {
  static constexpr uint32_t word_count = 3;

  // Only block 0 of a collective fills these three in. It talks to every peer that another block does.
  TUTTI_HOST_DEVICE static constexpr Field number() { return {0, 16}; }
  TUTTI_HOST_DEVICE static constexpr Field refusals() { return {16, 12}; }
  TUTTI_HOST_DEVICE static constexpr Field host_calls() { return {28, 7}; }  // 0 in a replay, which cannot know.
  TUTTI_HOST_DEVICE static constexpr Field bytes() { return {35, 20}; }      // Of the slice.
  // Between proxies.
  TUTTI_HOST_DEVICE static constexpr Field channel() { return {55, 6}; }
  TUTTI_HOST_DEVICE static constexpr Field say() { return {61, 3}; }

  TUTTI_HOST_DEVICE static uint64_t order_word(uint64_t call_number, uint64_t refused, uint64_t host_mark) {
    // What overflows the refusals shows in the number.
    return number().put(call_number + (refused >> refusals().bits)) | refusals().put(refused) |
           host_calls().put(host_mark);
  }
  TUTTI_HOST_DEVICE static bool agree(uint32_t word, uint64_t own, uint64_t theirs) {
    if (word != 0) return own == theirs;
    const bool knows_host_calls = host_calls().of(own) != 0 && host_calls().of(theirs) != 0;
    const uint64_t ignored = channel().put(~0ULL) | say().put(~0ULL) | host_calls().put(knows_host_calls ? 0 : ~0ULL);
    return ((own ^ theirs) & ~ignored) == 0;
  }
  TUTTI_HOST_DEVICE bool agrees_with(const Stamp& other) const {
    return agree(0, words[0], other.words[0]) && words[1] == other.words[1] && words[2] == other.words[2];
  }

  uint64_t words[word_count];  // The last two are those of a Signature.
};

}  // namespace tutti::kernels::gpu
