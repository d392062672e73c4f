// A program while the host writes it. See gpu/program.h.
#pragma once

#include <cstring>
#include <vector>

#include "gpu/program.h"
#include "support/error.h"

namespace tutti {

template <typename Step, typename Extra>
struct ProgramTables {
  std::vector<kernels::gpu::Round> rounds;
  std::vector<kernels::gpu::Flow> flows;
  std::vector<Step> steps;
  std::vector<Extra> extras;

  // All but its addresses.
  kernels::gpu::Program lay_out(uint32_t round_count) const {
    kernels::gpu::Program program{.round_count = round_count};
    program.flows_offset = end_of(0, rounds);
    program.steps_offset = end_of(program.flows_offset, flows);
    program.extras_offset = end_of(program.steps_offset, steps);
    program.bytes = end_of(program.extras_offset, extras);
    for (const kernels::gpu::Round& round : rounds)
      program.widest_round = std::max(program.widest_round, round.flow_count);
    return program;
  }

  void write(const kernels::gpu::Program& program, void* to) const {
    const auto put = [&](uint32_t offset, const auto& table) {
      if (!table.empty())
        std::memcpy(static_cast<std::byte*>(to) + offset, table.data(), table.size() * sizeof table[0]);
    };
    put(0, rounds);
    put(program.flows_offset, flows);
    put(program.steps_offset, steps);
    put(program.extras_offset, extras);
  }

 private:
  template <typename Row>
  static uint32_t end_of(uint32_t offset, const std::vector<Row>& table) {
    const size_t end = (offset + table.size() * sizeof(Row) + 15) / 16 * 16;
    if (end > size_t{1} << 30) fail(TUTTI_ERROR_ARGUMENT, "it has more steps than fit 1 GiB on a GPU. Split it up.");
    return static_cast<uint32_t>(end);
  }
};

// What a launch must bring for rounds that are too wide for shared memory.
inline size_t cursor_bytes(const kernels::gpu::Program& program, uint32_t blocks) {
  return program.widest_round <= kernels::gpu::most_shared_cursors
             ? 0
             : size_t{blocks} * program.widest_round * sizeof(kernels::gpu::Cursor);
}

}  // namespace tutti
