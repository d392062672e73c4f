// Executor::short_messages: one pass, chunks of one length, and messages that each fit a cell or a slot. It goes in
// steps as MessageCall, and usually needs only one.
#pragma once

#include "engine/host/short_messages.h"

namespace tutti {

class ShortCall {
 public:
  ShortCall(Turn& turn, const Call& call, const Decision& decision)
      : turn_(turn),
        call_(call),
        plan_(decision.prepared->plan),
        kernel_(decision.reduce),
        shift_(static_cast<uint32_t>(std::countr_zero(type_bytes(call.type)))),
        size_(static_cast<uint32_t>(turn.group().size())),
        chunk_bytes_(call.count << shift_),
        buffers_{const_cast<std::byte*>(call.in), call.out, scratch_.data()} {}

  [[gnu::always_inline]] bool step() {
    while (round_ < plan_.round_ends.size()) {
      const plan::Step* first = plan_.steps.data() + (round_ == 0 ? 0 : plan_.round_ends[round_ - 1]);
      run_round({first, plan_.steps.data() + plan_.round_ends[round_++]});
      if (!turn_.workspace.transfers.empty()) [[unlikely]]
        return true;
    }
    return false;
  }

 private:
  std::byte* address(plan::Chunk chunk) const {
    return buffers_[static_cast<size_t>(chunk.buffer)] + chunk.index * chunk_bytes_;
  }

  [[gnu::always_inline]] void run_round(std::span<const plan::Step> steps) {
    using enum plan::Action;
    for (const plan::Step& step : steps) {
      if (step.action == send && !turn_.has_sent())
        send_short(turn_, step.peer, address(step.from), step.run * chunk_bytes_);
    }
    // All that the first message does not need is done while it is on its way.
    turn_.begin();
    for (const plan::Step& step : steps) {
      if (step.action == copy) copy_short(address(step.to), address(step.from), step.run * chunk_bytes_);
      if (step.action == reduce) reduce_locally(step);
    }
    for (const plan::Step& step : steps) {
      if (step.action != recv && step.action != recv_reduce) continue;
      const bool folds = step.action == recv_reduce;
      receive_short(turn_, step.peer, address(step.to), step.run * chunk_bytes_, folds ? address(step.from) : nullptr,
                    {folds ? kernel_ : nullptr, step.from_terms, step.peer_terms, size_, shift_});
    }
    for (const plan::Step& step : steps) {
      if (step.action == send) shm_link(turn_, step.peer).prepare_to_send(step.run * chunk_bytes_);
    }
  }

  void reduce_locally(const plan::Step& step) {
    std::vector<kernels::Operand>& operands = turn_.workspace.operands;
    operands.resize(step.operand_count);
    for (uint32_t index = 0; index < step.operand_count; ++index) {
      const plan::Operand& operand = plan_.operands[step.first_operand + index];
      operands[index] = {address(operand.chunk), operand.terms};
    }
    kernel_(address(step.to), operands, step.run * call_.count, size_);
  }

  Turn& turn_;
  const Call& call_;
  const plan::Plan& plan_;
  kernels::Reduce kernel_;
  size_t round_ = 0;
  uint32_t shift_;
  uint32_t size_;
  size_t chunk_bytes_;
  // Left as it is: only chunks that a step has written are read.
  alignas(cache_line_bytes) std::array<std::byte, short_scratch_bytes> scratch_;
  std::array<std::byte*, 3> buffers_;  // By plan::Buffer.
};

}  // namespace tutti
