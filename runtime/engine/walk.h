// The one walker from a plan's steps to messages and local work, round by round and pass by pass. The host and the GPU
// both go through it, and so cut a call alike.
#pragma once

#include <limits>

#include "engine/layout.h"
#include "engine/turn.h"

namespace tutti {

class Walk {
 public:
  Walk(Turn& turn, const Call& call, const Decision& decision)
      : turn_(turn),
        call_(call),
        plan_(decision.prepared->plan),
        reduce_(decision.reduce),
        scaled_chunks_(!call.reduction.scales() ? 0
                       : call.is_elementwise()  ? plan_.chunk_count
                                                : turn.group().world_ranks.size()),
        layout_(call, plan_.chunk_count, longest_chunk(decision.prepared->choice.scratch_chunks + scaled_chunks_)) {
    if (scratch_bytes() > plan::scratch_limit_bytes && !call.reduction.is_users()) [[unlikely]]
      fail(TUTTI_ERROR_INTERNAL, "the plan needs {} bytes of scratch memory.", scratch_bytes());
  }

  // At most plan::scratch_limit_bytes, unless a user operator's items are too long for that.
  size_t scratch_bytes() const { return (plan_.scratch_chunks + scaled_chunks_) * layout_.chunk_bytes(); }
  void set_scratch(std::byte* scratch) { layout_.set_scratch(scratch); }

  // Hands the next round to the sink, once the one before has ended; false after the last. The sink has, in the order
  // of their calls:
  //   scale(to, from, count)    Multiplies by the call's scalar.
  //   place(transfer)           Gives the latest of messages() its position on the link.
  //   start_messages()
  //   copy(to, from, bytes), and reduce(to, bytes) of what has been put into operands()
  template <typename Sink>
  bool next_round(Sink& sink) {
    if (round_ == plan_.round_ends.size()) {
      if (round_ == 0 || !layout_.next_pass()) return false;
      round_ = 0;
    }
    if (round_ == 0 && scaled_chunks_ != 0) scale_input(sink);
    const uint32_t first = round_ == 0 ? 0 : plan_.round_ends[round_ - 1];
    const std::span steps(plan_.steps.data() + first, plan_.round_ends[round_++] - first);
    for (const plan::Step& step : steps) {
      if (is_local(step) || layout_.skips(step)) continue;
      for (uint32_t piece = 0; piece < layout_.pieces_of(step); ++piece) emit_messages(sink, step, piece);
    }
    sink.start_messages();
    for (const plan::Step& step : steps) {
      if (!is_local(step) || layout_.length(step) == 0) continue;
      for (uint32_t piece = 0; piece < layout_.pieces_of(step); ++piece) emit_local(sink, step, piece);
    }
    return true;
  }

 private:
  static size_t longest_chunk(size_t scratch_chunks) {
    return scratch_chunks == 0 ? std::numeric_limits<size_t>::max() : plan::scratch_limit_bytes / scratch_chunks;
  }
  static bool is_local(const plan::Step& step) {
    return step.action == plan::Action::copy || step.action == plan::Action::reduce;
  }

  template <typename Sink>
  void scale_input(Sink& sink) {
    std::byte* scaled = layout_.address({plan::Buffer::scratch, 0}, plan_.scratch_chunks);
    layout_.set_staged_input(nullptr);
    for (uint32_t index = 0; index < scaled_chunks_; ++index) {
      sink.scale(scaled + index * layout_.chunk_bytes(), layout_.address({plan::Buffer::input, index}),
                 layout_.length(index, 1) >> layout_.element_shift());
    }
    layout_.set_staged_input(scaled);
  }

  template <typename Sink>
  void emit_messages(Sink& sink, const plan::Step& step, uint32_t piece) const {
    using enum plan::Action;
    const auto emit = [&](Link& link, bool is_send) {
      // In place: copying a transfer that was just built stalls on its stores.
      Transfer& transfer = sink.messages().emplace_back();
      transfer.link = &link;
      transfer.signature = turn_.signature;
      if (step.action != recv) transfer.from = layout_.address(step.from, piece);
      if (!is_send) transfer.to = layout_.address(step.to, piece);
      transfer.bytes = layout_.length(step);
      transfer.fold = {step.action == recv_reduce ? reduce_ : nullptr, step.from_terms, step.peer_terms,
                       static_cast<uint32_t>(turn_.group().size()), layout_.element_shift()};
      transfer.peer = step.peer;
      transfer.is_send = is_send;
      transfer.is_in_network = step.action == network_reduce;
      if (call_.has_private_counts()) transfer.signature.count = layout_.private_count(step);
      sink.place(transfer);
    };
    if (step.action != network_reduce) [[likely]] {
      emit(turn_.link(step.peer), step.action == send);
    } else if (layout_.length(step) != 0) {
      for (const bool is_send : {true, false}) emit(*turn_.workspace.network, is_send);
    }
  }

  template <typename Sink>
  void emit_local(Sink& sink, const plan::Step& step, uint32_t piece) const {
    std::byte* to = layout_.address(step.to, piece);
    if (step.action == plan::Action::copy) {
      if (const std::byte* from = layout_.address(step.from, piece); from != to)
        sink.copy(to, from, layout_.length(step));
      return;
    }
    auto& operands = sink.operands();
    operands.clear();
    for (const plan::Operand& operand : std::span(plan_.operands).subspan(step.first_operand, step.operand_count))
      operands.push_back({layout_.address(operand.chunk, piece), operand.terms});
    sink.reduce(to, layout_.length(step));
  }

  Turn& turn_;
  const Call& call_;
  const plan::Plan& plan_;
  kernels::Reduce reduce_;
  size_t scaled_chunks_;
  Layout layout_;
  size_t round_ = 0;
};

}  // namespace tutti
