#include "plan/verify/subject.h"

namespace tutti::plan {
namespace {

uint32_t chunks_in_whole_buffer(const Subject& subject) {
  if (subject.collective() == Collective::barrier) return 0;
  return cuts_buffers(subject.collective()) ? subject.plans[0].chunk_count : static_cast<uint32_t>(subject.size());
}

}  // namespace

uint32_t Subject::chunks_in(int rank, Buffer buffer) const {
  if (buffer == Buffer::scratch) return plans[rank].scratch_chunks;
  if (buffer == Buffer::wire) return plans[rank].wire_chunks;
  const bool is_input = buffer == Buffer::input;
  if (rank != root() && (is_input ? only_root_has_input(collective()) : only_root_has_output(collective()))) return 0;
  if (!is_input && contributors(collective(), rank, size()) == 0) return 0;
  if (is_input ? has_single_input_block(collective()) : has_single_output_block(collective())) return 1;
  return chunks_in_whole_buffer(*this);
}

uint32_t Subject::cell_count(int rank) const {
  return 2 * chunks_in_whole_buffer(*this) + plans[rank].scratch_chunks + plans[rank].wire_chunks;
}

uint32_t Subject::cell(int rank, Chunk chunk) const {
  if (roles[rank].in_place) chunk = in_place_name(collective(), rank, chunk);
  if (chunk.buffer == Buffer::wire) chunk = scratch(static_cast<int>(plans[rank].scratch_chunks + chunk.index));
  return static_cast<uint32_t>(chunk.buffer) * chunks_in_whole_buffer(*this) + chunk.index;
}

void Subject::fail(int rank, const std::string& what) const {
  throw Fault("Rank " + std::to_string(rank) + " " + what + ".");
}

void Subject::fail(int rank, const Step& step, const std::string& what) const {
  constexpr const char* actions[] = {"send", "recv", "recv_reduce", "copy", "reduce", "network_reduce"};
  throw Fault("Step " + std::to_string(&step - plans[rank].steps.data()) + " (" +
              actions[static_cast<size_t>(step.action)] + ") of rank " + std::to_string(rank) + " " + what + ".");
}

std::string describe(Chunk chunk) {
  constexpr const char* buffers[] = {"input", "output", "scratch", "wire"};
  return std::string(buffers[static_cast<size_t>(chunk.buffer)]) + " chunk " + std::to_string(chunk.index);
}

}  // namespace tutti::plan
