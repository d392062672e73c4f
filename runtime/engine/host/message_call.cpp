#include "engine/host/message_call.h"

#include <limits>

#include "cpu/compression.h"
#include "support/float_mode.h"

namespace tutti {
namespace {

// The partial results of a user operator stay in the first-level cache.
constexpr size_t user_strip_bytes = 8 << 10;

size_t longest_chunk(size_t scratch_chunks) {
  return scratch_chunks == 0 ? std::numeric_limits<size_t>::max() : plan::scratch_limit_bytes / scratch_chunks;
}

bool is_local_step(const plan::Step& step) {
  return step.action == plan::Action::copy || step.action == plan::Action::reduce;
}

}  // namespace

MessageCall::MessageCall(Turn& turn, const Call& call, const Decision& decision)
    : turn_(turn),
      call_(call),
      plan_(decision.prepared->plan),
      reduce_(decision.reduce),
      scaled_chunks_(!call.reduction.scales() ? 0
                     : call.is_elementwise()  ? plan_.chunk_count
                                              : turn.group().world_ranks.size()),
      layout_(call, plan_.chunk_count, longest_chunk(decision.prepared->choice.scratch_chunks + scaled_chunks_),
              decision.wire) {
  // Only a user operator's items can be too long for the limit.
  const size_t plain_bytes = (plan_.scratch_chunks + scaled_chunks_) * layout_.chunk_bytes();
  const size_t scratch_bytes = plain_bytes + plan_.wire_chunks * layout_.wire_chunk_bytes();
  if (scratch_bytes > plan::scratch_limit_bytes && !call.reduction.is_users()) [[unlikely]]
    fail(TUTTI_ERROR_INTERNAL, "the plan needs {} bytes of scratch memory.", scratch_bytes);
  if (call.reduction.is_users()) {
    strip_bytes_ = std::max(user_strip_bytes / call.item_bytes(), size_t{1}) * call.item_bytes();
    strip_bytes_ = std::min(strip_bytes_, call.longest_count() * type_bytes(call.type));
  }
  // All parts are whole items, so each is aligned for one.
  std::byte* scratch = find_scratch(scratch_bytes + 2 * strip_bytes_);
  layout_.set_scratch(scratch);
  layout_.set_wire_chunks(scratch + plain_bytes);
  partial_results_ = scratch + scratch_bytes;
}

std::byte* MessageCall::find_scratch(size_t bytes) {
  if (bytes <= small_scratch_.size()) return small_scratch_.data();
  if (bytes <= turn_.workspace.scratch.buffer_bytes()) return (large_scratch_ = turn_.workspace.scratch.borrow()).get();
  return (huge_scratch_ = Mapping::anonymous(bytes)).data();
}

bool MessageCall::step() {
  if (round_ == plan_.round_ends.size()) {
    if (round_ == 0 || !layout_.next_pass()) return false;
    round_ = 0;
  }
  if (round_ == 0 && scaled_chunks_ != 0) scale_input();
  const uint32_t first = round_ == 0 ? 0 : plan_.round_ends[round_ - 1];
  const std::span steps(plan_.steps.data() + first, plan_.round_ends[round_++] - first);
  for (const plan::Step& step : steps) {
    if (is_local_step(step) || layout_.skips(step)) continue;
    for (uint32_t piece = 0; piece < layout_.pieces_of(step); ++piece) add_messages(step, piece);
  }
  std::vector<Transfer>& transfers = turn_.workspace.transfers;
  const bool has_lone_send = turn_.has_a_core && std::ranges::count(transfers, true, &Transfer::is_send) == 1;
  for (Transfer& transfer : transfers) {
    if (!transfer.is_send) continue;
    transfer.is_lone_send = has_lone_send;
    advance(transfer);
  }
  // While the first message is on its way: before it, this took 6% of an 8-byte all-reduce.
  turn_.begin();
  // Local steps run while the peers work on what was sent.
  for (const plan::Step& step : steps) {
    if (!is_local_step(step) || layout_.length(step) == 0) continue;
    for (uint32_t piece = 0; piece < layout_.pieces_of(step); ++piece) run_local(step, piece);
  }
  return true;
}

void MessageCall::scale_input() {
  const Reduction& reduction = call_.reduction;
  const void* scalar = reduction.scalar_at != nullptr ? reduction.scalar_at : reduction.scalar.data();
  std::byte* scaled = layout_.address({plan::Buffer::scratch, 0}, plan_.scratch_chunks);
  layout_.set_staged_input(nullptr);
  for (uint32_t index = 0; index < scaled_chunks_; ++index) {
    kernels::scale(call_.type, scaled + index * layout_.chunk_bytes(), layout_.address({plan::Buffer::input, index}),
                   scalar, layout_.length(index, 1) >> layout_.element_shift());
  }
  layout_.set_staged_input(scaled);
}

void MessageCall::add_messages(const plan::Step& step, uint32_t piece) const {
  using enum plan::Action;
  const auto add = [&](Link& link, bool is_send) {
    // In place: copying a transfer that was just built stalls on its stores.
    Transfer& transfer = turn_.workspace.transfers.emplace_back();
    transfer.link = &link;
    transfer.signature = turn_.signature;
    if (step.action != recv) transfer.from = layout_.address(step.from, piece);
    if (!is_send) transfer.to = layout_.address(step.to, piece);
    transfer.bytes = layout_.message_bytes(step);
    transfer.fold = {step.action == recv_reduce ? reduce_ : nullptr, step.from_terms, step.peer_terms,
                     static_cast<uint32_t>(turn_.group().size()), layout_.element_shift()};
    transfer.peer = step.peer;
    transfer.is_send = is_send;
    transfer.is_in_network = step.action == network_reduce;
    if (call_.has_private_counts()) transfer.signature.count = layout_.private_count(step);
    Turn::place(transfer);
  };
  if (step.action != network_reduce) [[likely]] {
    add(turn_.link(step.peer), step.action == send);
  } else if (layout_.length(step) != 0) {
    for (const bool is_send : {true, false}) add(*turn_.workspace.network, is_send);
  }
}

void MessageCall::run_local(const plan::Step& step, uint32_t piece) const {
  std::byte* to = layout_.address(step.to, piece);
  const size_t bytes = layout_.length(step);
  if (step.action == plan::Action::copy) {
    const std::byte* from = layout_.address(step.from, piece);
    if (from == to) return;
    if (bytes > OwnCopy::piece_bytes && !turn_.workspace.transfers.empty())
      return turn_.own_copy.begin(to, from, bytes);
    std::memcpy(to, from, bytes);
    return;
  }
  std::vector<kernels::Operand>& operands = turn_.workspace.operands;
  operands.clear();
  for (const plan::Operand& operand : std::span(plan_.operands).subspan(step.first_operand, step.operand_count))
    operands.push_back({layout_.address(operand.chunk, piece), operand.terms});
  if (call_.reduction.is_users()) return fold_left(to, bytes);
  const size_t count = bytes >> layout_.element_shift();
  if (const uint32_t wire_operands = plan_.wire_operands(step); wire_operands != 0 || step.gives_wire()) {
    return kernels::recode(kernels::recoding_for(call_.type, call_.reduction.combining_op(), layout_.wire(),
                                                 step.operand_count - wire_operands, step.gives_wire()),
                           to, operands, count);
  }
  reduce_(to, operands, count, static_cast<uint32_t>(turn_.group().size()));
}

// The result may be where any operand is, but the operator's never is.
void MessageCall::fold_left(std::byte* to, size_t bytes) const {
  const RestoreFloatMode float_mode;
  const std::vector<kernels::Operand>& terms = turn_.workspace.operands;
  for (size_t at = 0; at < bytes; at += strip_bytes_) {
    const size_t length = std::min(strip_bytes_, bytes - at);
    const std::byte* left = static_cast<const std::byte*>(terms[0].data) + at;
    for (size_t index = 1; index < terms.size(); ++index) {
      const std::byte* right = static_cast<const std::byte*>(terms[index].data) + at;
      const bool is_result = index + 1 == terms.size() && left != to + at && right != to + at;
      std::byte* out = is_result ? to + at : partial_results_ + index % 2 * strip_bytes_;
      call_.reduction.combine(left, right, out, length / call_.item_bytes(), call_.reduction.user);
      // The operator fails by aborting the group, and no peer may then get its result.
      turn_.group().check();
      left = out;
    }
    if (left != to + at) std::memcpy(to + at, left, length);
  }
}

}  // namespace tutti
