#include "plan/user_operator.h"

#include <algorithm>

#include "plan/layout.h"

namespace tutti::plan {

Plan receive_then_reduce(const Plan& plan, int rank) {
  Plan result{.operands = plan.operands, .chunk_count = plan.chunk_count, .scratch_chunks = plan.scratch_chunks};
  const auto end_round = [&] { result.round_ends.push_back(static_cast<uint32_t>(result.steps.size())); };
  std::vector<Step> reductions;
  size_t index = 0;
  for (const uint32_t round_end : plan.round_ends) {
    uint32_t free_chunk = plan.scratch_chunks;
    for (; index < round_end; ++index) {
      const Step& step = plan.steps[index];
      if (step.action != Action::recv_reduce) {
        result.steps.push_back(step);
        continue;
      }
      const Operand own{step.from, step.from_terms}, arrived{scratch(static_cast<int>(free_chunk)), step.peer_terms};
      free_chunk += step.run;
      result.steps.push_back(
          {.action = Action::recv, .peer = step.peer, .to = arrived.chunk, .run = step.run, .logical = step.logical});
      Step reduction{.action = Action::reduce, .to = step.to, .run = step.run, .logical = step.logical};
      reduction.first_operand = static_cast<uint32_t>(result.operands.size());
      reduction.operand_count = 2;
      reductions.push_back(reduction);
      result.operands.push_back(rank < step.peer ? own : arrived);
      result.operands.push_back(rank < step.peer ? arrived : own);
    }
    end_round();
    if (reductions.empty()) continue;
    result.steps.insert(result.steps.end(), reductions.begin(), reductions.end());
    end_round();
    reductions.clear();
    result.scratch_chunks = std::max(result.scratch_chunks, free_chunk);
  }
  return result;
}

}  // namespace tutti::plan
