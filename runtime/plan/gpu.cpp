#include "plan/gpu.h"

#include <algorithm>

#include "plan/layout.h"

namespace tutti::plan {

GpuChoice choose_for_gpu(const Query& query, const Shape& shape, const GpuMachine& machine) {
  constexpr size_t wanted_chunk_bytes = 128 << 10;
  const Choice choice = choose(query, shape, {.in_network = machine.in_network});
  const size_t chunks = cuts_buffers(query.collective) ? build(query.collective, choice, shape, {}).chunk_count : 1;
  const size_t room = gpu_scratch_bytes / machine.most_blocks / std::max(choice.scratch_chunks, 1U) / 64 * 64;
  return {choice, machine.most_blocks, std::min(wanted_chunk_bytes, room) * chunks};
}

}  // namespace tutti::plan
