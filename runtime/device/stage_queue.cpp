#include "device/stage_queue.h"

#include <atomic>
#include <cstring>

#include "support/error.h"
#include "support/types.h"

namespace tutti::device {

using namespace kernels::gpu;

namespace {

// The mailbox comes first in the pinned memory. This is a multiple of every page size.
constexpr size_t mailbox_bytes = size_t{128} << 10;
static_assert(sizeof(Mailbox) <= mailbox_bytes);

// Acquire: pairs with write_signal() in the kernel.
uint64_t read(uint64_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }
// Release: pairs with read_signal() in the kernel.
void publish(uint64_t& word, uint64_t value) { std::atomic_ref(word).store(value, std::memory_order_release); }

}  // namespace

// The pages are ordinary ones that are pinned afterwards, so that links can treat them like any host buffer.
StageQueue::StageQueue(const Device& device, size_t scratch_bytes)
    : blocks_(device.blocks()),
      scratch_bytes_(scratch_bytes),
      host_memory_(Mapping::anonymous(mailbox_bytes + staging_bytes)),
      pinned_view_(device.pin(host_memory_.data(), mailbox_bytes + staging_bytes)),
      device_memory_(device.allocate(scratch_bytes + sizeof(uint32_t))),
      mailbox_(*new (host_memory_.data()) Mailbox{}) {}

std::byte* StageQueue::staging_for_host() const { return host_memory_.data() + mailbox_bytes; }
std::byte* StageQueue::staging_for_device() const { return pinned_view_.get() + mailbox_bytes; }

Launch StageQueue::launch_of(uint32_t call) const {
  return {reinterpret_cast<Mailbox*>(pinned_view_.get()), reinterpret_cast<uint32_t*>(scratch() + scratch_bytes_),
          call};
}

void StageQueue::abort() { publish(mailbox_.aborted, 1); }

void StageQueue::check() const {
  if (read(mailbox_.aborted) != 0) {
    fail(TUTTI_ERROR_DEVICE, "The GPU of this stream has failed or stalled. Destroy the stream.");
  }
}

std::optional<uint32_t> StageQueue::take_arrival() {
  const uint64_t label = read(mailbox_.arrivals[arrivals_ % kArrivalSlots]);
  const auto call = static_cast<uint32_t>(label);
  if (label != ((arrivals_ + 1) << kLabelShift | call)) return std::nullopt;
  ++arrivals_;
  return call;
}

StageNumber StageQueue::post(const Stage& stage) {
  if (posted_ >= kStageSlots) wait_for(posted_ + 1 - kStageSlots);
  Mailbox::Slot& slot = mailbox_.slots[posted_ % kStageSlots];
  slot.stage = stage;
  publish(slot.label, ++posted_ << kLabelShift | call_);
  return posted_;
}

StageNumber StageQueue::copy(void* out, const void* in, size_t bytes) {
  return post({.kind = StageKind::copy, .operand_count = 1, .out = out, .count = bytes, .operands = {{in, 1}}});
}

StageNumber StageQueue::scale(tutti_type_t type, void* out, const void* in, const void* scalar, size_t count) {
  Stage stage{
      .kind = StageKind::scale, .operand_count = 1, .out = out, .count = count, .operands = {{in, 1}}, .type = type};
  std::memcpy(&stage.scalar, scalar, std::min(type_bytes(type), sizeof stage.scalar));
  return post(stage);
}

StageNumber StageQueue::reduce(const Arithmetic& arithmetic, void* out, std::span<const Operand> operands,
                               size_t count) {
  if (operands.size() > kMaxOperands) {
    fail(TUTTI_ERROR_DEVICE,
         "a GPU combines at most {} ranks in one step, not {}. Unset TUTTI_REPRODUCIBLE and TUTTI_ALGO.", kMaxOperands,
         operands.size());
  }
  Stage stage{.kind = StageKind::reduce,
              .operand_count = static_cast<uint32_t>(operands.size()),
              .out = out,
              .count = count,
              .type = arithmetic.type,
              .op = arithmetic.op,
              .total_terms = arithmetic.total_terms};
  if (operands.size() <= kInlineOperands) {
    std::copy(operands.begin(), operands.end(), stage.operands);
    return post(stage);
  }
  wait_for(last_user_of_operands_);
  std::copy(operands.begin(), operands.end(), mailbox_.operands);
  return last_user_of_operands_ = post(stage);
}

void StageQueue::end() { post({.kind = StageKind::end}); }

bool StageQueue::has_finished(StageNumber stage) {
  if (stage <= finished_) return true;
  finished_ = posted_;
  for (uint32_t block = 0; block < blocks_; ++block) {
    finished_ = std::min(finished_, read(mailbox_.cursors[block].finished_stages));
  }
  return stage <= finished_;
}

void StageQueue::wait_for(StageNumber stage) {
  for (Backoff backoff; !has_finished(stage);) pause(backoff);
}

void StageQueue::pause(Backoff& backoff) {
  check();
  if (backoff.waited() > timeout_) {
    abort();
    fail(TUTTI_ERROR_TIMEOUT, "the GPU did not finish a stage in {} s. Check it for faults, or raise TUTTI_TIMEOUT.",
         to_seconds(timeout_));
  }
  backoff.pause();
}

}  // namespace tutti::device
