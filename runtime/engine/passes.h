// Walks a plan's passes and rounds. The host and GPU interpreters both go through it, and so cut a call alike.
#pragma once

#include <limits>
#include <span>

#include "engine/layout.h"
#include "engine/plan_cache.h"

namespace tutti {

// The interpreter has:
//   borrow_scratch(bytes)           Memory of at most plan::scratch_limit_bytes.
//   scale(to, from, count)          Multiplies by the call's scalar. It has finished when the next round begins.
//   run_round(plan, steps, layout)
template <typename Interpreter>
void run_passes(Interpreter& interpreter, const Call& call, const PreparedPlan& prepared, size_t group_size) {
  const plan::Plan& plan = prepared.plan;
  const size_t scaled_chunks = call.op != premul_sum ? 0 : call.is_elementwise() ? plan.chunk_count : group_size;
  const size_t shared_chunks = prepared.choice.scratch_chunks + scaled_chunks;
  Layout layout(call, plan.chunk_count,
                shared_chunks == 0 ? std::numeric_limits<size_t>::max() : plan::scratch_limit_bytes / shared_chunks);
  const size_t scratch_bytes = (plan.scratch_chunks + scaled_chunks) * layout.chunk_bytes();
  if (scratch_bytes > plan::scratch_limit_bytes) [[unlikely]]
    fail(TUTTI_ERROR_INTERNAL, "the plan needs {} bytes of scratch memory.", scratch_bytes);
  std::byte* scratch = interpreter.borrow_scratch(scratch_bytes);
  layout.set_scratch(scratch);
  do {
    if (scaled_chunks != 0) {
      std::byte* scaled = scratch + plan.scratch_chunks * layout.chunk_bytes();
      layout.set_staged_input(nullptr);
      for (uint32_t index = 0; index < scaled_chunks; ++index) {
        interpreter.scale(scaled + index * layout.chunk_bytes(), layout.address({plan::Buffer::input, index}),
                          layout.length(index, 1) >> layout.element_shift());
      }
      layout.set_staged_input(scaled);
    }
    const plan::Step* first = plan.steps.data();
    for (const uint32_t end : plan.round_ends) {
      interpreter.run_round(plan, {first, plan.steps.data() + end}, layout);
      first = plan.steps.data() + end;
    }
  } while (layout.next_pass());
}

// Replaces `out` with the operands of one piece of a `reduce` step.
template <typename Operand>
void gather_operands(const plan::Plan& plan, const plan::Step& step, uint32_t piece, const Layout& layout,
                     std::vector<Operand>& out) {
  out.clear();
  for (const plan::Operand& operand : std::span(plan.operands).subspan(step.first_operand, step.operand_count))
    out.push_back({layout.address(operand.chunk, piece), operand.terms});
}

}  // namespace tutti
