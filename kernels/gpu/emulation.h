// The emulated device compiles the kernels with TUTTI_EMULATED_GPU, and then sees their accesses through these. A
// kernel must make every access to data or to a signal through gpu/packs.h or gpu/signals.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tutti::kernels::gpu::emulation {

enum class Scope { gpu, system };

void fence(Scope scope);
void load(void* value, const void* from, size_t bytes);
void store(void* to, const void* value, size_t bytes);
uint64_t read_word(const uint64_t& word);
void write_word(uint64_t& word, uint64_t value);
// Comes before an atomic operation on the word.
void settle(uint64_t& word);

}  // namespace tutti::kernels::gpu::emulation
