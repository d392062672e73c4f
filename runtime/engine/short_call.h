// Runs a plan for Path::short_call: one pass, chunks of one length, and messages that each fit a cell.
#pragma once

#include "engine/short_messages.h"

namespace tutti {

class ShortCall {
 public:
  ShortCall(Communicator& communicator, Communicator::Turn& turn, const Call& call, const Signature& signature,
            Runner runner)
      : turn_(turn),
        call_(call),
        signature_(signature),
        messages_(communicator, turn, signature, runner),
        shift_(static_cast<uint32_t>(std::countr_zero(type_bytes(call.type)))),
        size_(static_cast<uint32_t>(communicator.group().size())),
        chunk_bytes_(call.count << shift_),
        buffers_{const_cast<std::byte*>(call.in), call.out, scratch_.data()} {}

  [[gnu::always_inline]] void run(const plan::Plan& plan, kernels::Reduce kernel) {
    const plan::Step* first = plan.steps.data();
    for (const uint32_t end : plan.round_ends) {
      run_round(plan, {first, plan.steps.data() + end}, kernel);
      first = plan.steps.data() + end;
    }
  }

 private:
  std::byte* address(plan::Chunk chunk) const {
    return buffers_[static_cast<size_t>(chunk.buffer)] + chunk.index * chunk_bytes_;
  }

  [[gnu::always_inline]] void run_round(const plan::Plan& plan, std::span<const plan::Step> steps,
                                        kernels::Reduce kernel) {
    using enum plan::Action;
    for (const plan::Step& step : steps) {
      if (step.action == send) messages_.send(step.peer, address(step.from), step.run * chunk_bytes_);
    }
    // All that the first message does not need is done while it is on its way.
    turn_.begin(signature_);
    for (const plan::Step& step : steps) {
      if (step.action == copy) copy_short(address(step.to), address(step.from), step.run * chunk_bytes_);
      if (step.action == reduce) reduce_locally(plan, step, kernel);
    }
    for (const plan::Step& step : steps) {
      if (step.action != recv && step.action != recv_reduce) continue;
      const bool folds = step.action == recv_reduce;
      messages_.receive(step.peer, address(step.to), step.run * chunk_bytes_, folds ? address(step.from) : nullptr,
                        {folds ? kernel : nullptr, step.from_terms, step.peer_terms, size_, shift_});
    }
    messages_.finish();
  }

  void reduce_locally(const plan::Plan& plan, const plan::Step& step, kernels::Reduce kernel) {
    std::vector<kernels::Operand>& operands = turn_.operands();
    operands.resize(step.operand_count);
    for (uint32_t index = 0; index < step.operand_count; ++index) {
      const plan::Operand& operand = plan.operands[step.first_operand + index];
      operands[index] = {address(operand.chunk), operand.terms};
    }
    kernel(address(step.to), operands, step.run * call_.count, size_);
  }

  Communicator::Turn& turn_;
  const Call& call_;
  const Signature& signature_;
  ShortMessages messages_;
  uint32_t shift_;
  uint32_t size_;
  size_t chunk_bytes_;
  // Left as it is: only chunks that a step has written are read.
  alignas(cache_line_bytes) std::array<std::byte, short_scratch_bytes> scratch_;
  std::array<std::byte*, 3> buffers_;  // By plan::Buffer.
};

}  // namespace tutti
