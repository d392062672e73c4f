#include "engine/host/message_call.h"

#include "support/float_mode.h"

namespace tutti {
namespace {

// The partial results of a user operator stay in the first-level cache.
constexpr size_t user_strip_bytes = 8 << 10;

}  // namespace

MessageCall::MessageCall(Turn& turn, const Call& call, const Decision& decision)
    : turn_(turn), call_(call), reduce_(decision.reduce), walk_(turn, call, decision) {
  if (call.reduction.is_users()) {
    strip_bytes_ = std::max(user_strip_bytes / call.item_bytes(), size_t{1}) * call.item_bytes();
    strip_bytes_ = std::min(strip_bytes_, call.longest_count() * type_bytes(call.type));
  }
  // All parts are whole items, so each is aligned for one.
  std::byte* scratch = find_scratch(walk_.scratch_bytes() + 2 * strip_bytes_);
  walk_.set_scratch(scratch);
  partial_results_ = scratch + walk_.scratch_bytes();
}

std::byte* MessageCall::find_scratch(size_t bytes) {
  if (bytes <= small_scratch_.size()) return small_scratch_.data();
  if (bytes <= turn_.workspace.scratch.buffer_bytes()) return (large_scratch_ = turn_.workspace.scratch.borrow()).get();
  return (huge_scratch_ = Mapping::anonymous(bytes)).data();
}

void MessageCall::scale(std::byte* to, const std::byte* from, size_t count) const {
  const Reduction& reduction = call_.reduction;
  kernels::scale(call_.type, to, from, reduction.scalar_at != nullptr ? reduction.scalar_at : reduction.scalar.data(),
                 count);
}

// Local steps run while the peers work on what was sent.
void MessageCall::start_messages() const {
  for (Transfer& transfer : turn_.workspace.transfers) {
    if (transfer.is_send) advance(transfer);
  }
  // While the first message is on its way: before it, this took 6% of an 8-byte all-reduce.
  turn_.begin();
}

void MessageCall::reduce(std::byte* to, size_t bytes) const {
  if (call_.reduction.is_users()) return fold_left(to, bytes);
  reduce_(to, operands(), bytes >> std::countr_zero(type_bytes(call_.type)),
          static_cast<uint32_t>(turn_.group().size()));
}

// The result may be where any operand is, but the operator's never is.
void MessageCall::fold_left(std::byte* to, size_t bytes) const {
  const RestoreFloatMode float_mode;
  const std::vector<kernels::Operand>& terms = operands();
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
