#include "plan/builder.h"

#include <algorithm>
#include <utility>

namespace tutti::plan {

Builder::Builder(Collective built, const Choice& choice, const Shape& group_shape, const Role& role)
    : collective(built),
      op(choice.op),
      shape(group_shape),
      rank(role.rank),
      size(group_shape.size()),
      root(role.root),
      pipeline_depth(static_cast<int>(choice.pipeline_depth)),
      rails(static_cast<int>(choice.rails)),
      in_place_(role.in_place),
      expected_steps_(choice.steps) {}

void Builder::send(int peer, Chunk from, Run run) { add({.action = Action::send, .peer = peer, .from = from}, run); }

void Builder::recv(int peer, Chunk to, Run run) { add({.action = Action::recv, .peer = peer, .to = to}, run); }

void Builder::recv_reduce(int peer, uint32_t peer_terms, Operand own, Chunk to, Run run) {
  Step step{.action = Action::recv_reduce, .peer = peer, .from = own.chunk, .to = to};
  step.from_terms = own.terms;
  step.peer_terms = peer_terms;
  add(step, run);
}

void Builder::network_reduce(int next_leader, Operand own, Chunk to, Run run) {
  Step step{.action = Action::network_reduce, .peer = next_leader, .from = own.chunk, .to = to};
  step.from_terms = own.terms;
  add(step, run);
}

void Builder::copy(Chunk from, Chunk to, Run run) {
  if (!same_memory(from, to)) add({.action = Action::copy, .from = from, .to = to}, run);
}

void Builder::reduce(std::span<const Operand> operands, Chunk to, Run run) {
  Step step{.action = Action::reduce, .to = to};
  step.first_operand = static_cast<uint32_t>(plan_.operands.size());
  step.operand_count = static_cast<uint32_t>(operands.size());
  add(step, run);
  plan_.operands.insert(plan_.operands.end(), operands.begin(), operands.end());
}

void Builder::deliver(Operand result, Chunk to, Run run) {
  if (result.terms > 1) return copy(result.chunk, to, run);
  reduce({&result, 1}, to, run);
}

void Builder::end_round() {
  const auto end = static_cast<uint32_t>(plan_.steps.size());
  if (end > (plan_.round_ends.empty() ? 0 : plan_.round_ends.back())) plan_.round_ends.push_back(end);
}

bool Builder::same_memory(Chunk a, Chunk b) const {
  return in_place_ ? in_place_name(collective, rank, a) == in_place_name(collective, rank, b) : a == b;
}

Plan Builder::finish() {
  end_round();
  return std::move(plan_);
}

void Builder::add(Step step, Run run) {
  step.logical = static_cast<uint32_t>(run.first);
  step.run = static_cast<uint32_t>(run.count);
  if (step.to.buffer == Buffer::scratch)
    plan_.scratch_chunks = std::max(plan_.scratch_chunks, uint32_t{step.to.index} + step.run);
  if (step.to.buffer == Buffer::wire) plan_.wire_chunks = std::max(plan_.wire_chunks, uint32_t{step.to.index} + 1);
  // A long plan gets its memory at once: growing by doubling would need three times as much for a moment.
  constexpr size_t long_plan_steps = 16384, spare_steps = 1024;
  if (plan_.steps.size() == long_plan_steps) plan_.steps.reserve(expected_steps_ + spare_steps);
  plan_.steps.push_back(step);
}

}  // namespace tutti::plan
