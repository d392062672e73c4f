#include "device/stage_queue.h"

#include <algorithm>

#include "device/deferred_work.h"
#include "device/pinned_words.h"
#include "device/spares.h"

namespace tutti::device {

using namespace kernels::gpu;

namespace {

// A multiple of every page size.
constexpr size_t page_bytes = size_t{128} << 10;
static_assert(sizeof(StagePage) <= page_bytes);

// The arrivals, and then the leaving blocks.
constexpr size_t counter_bytes = (1 + call_slots) * sizeof(uint64_t);

// A kernel's label for its call also tells the launches, so that one which comes after its call was given up can be
// ended.
constexpr int launch_bits = label_shift - StageQueue::call_bits;

constexpr uint32_t launches_for_outputs(size_t outputs) {
  return static_cast<uint32_t>(outputs == 0 ? 1 : (outputs - 1) / outputs_per_launch + 1);
}
static_assert(StageQueue::most_launches + launches_for_outputs(StageQueue::most_outputs) < 1 << launch_bits);

}  // namespace

std::shared_ptr<StageQueue> StageQueue::obtain(const Device& device, uint32_t blocks, size_t scratch_bytes) {
  std::unique_ptr<StageQueue> spare =
      Spares<StageQueue>::take([&](const StageQueue& queue) { return queue.is_reusable_ && queue.device_ == device; });
  std::shared_ptr<StageQueue> queue(
      spare ? spare.release() : new StageQueue(device, blocks, scratch_bytes),
      [](StageQueue* ended) { Spares<StageQueue>::put(std::unique_ptr<StageQueue>(ended)); });
  queue->blocks_ = blocks;
  queue->reset();
  return queue;
}

// The host's pages come from the registry, so that ranks of this host read them in place and adapters keep them
// registered. The stage page comes first in them.
StageQueue::StageQueue(const Device& device, uint32_t blocks, size_t scratch_bytes)
    : device_(device),
      blocks_(blocks),
      scratch_bytes_(scratch_bytes),
      host_memory_(static_cast<std::byte*>(MemoryRegistry::instance().allocate(page_bytes + staging_bytes))),
      page_(*new (host_memory_) StagePage) {
  try {
    device_memory_ = device.allocate(staging_bytes + scratch_bytes + counter_bytes, false);
    shared_ = SharedBuffer::obtain(device, device.locate(device_memory_));
    pinned_view_ = device.pin(host_memory_, page_bytes + staging_bytes);
  } catch (...) {
    MemoryRegistry::instance().free(host_memory_);
    if (device_memory_ != nullptr) later([device, memory = device_memory_] { device.release(memory); });
    throw;
  }
}

void StageQueue::reset() {
  device_.clear(arrival_count(), counter_bytes);
  new (&page_) StagePage{};
  is_broken_ = is_reusable_ = is_parked_ = false;
  arrivals_ = posted_ = finished_ = last_user_of_operands_ = 0;
}

std::byte* StageQueue::staging_for_host() const { return host_memory_ + page_bytes; }
std::byte* StageQueue::staging_for_device() const { return pinned_view_ + page_bytes; }

void StageQueue::launch(void* stream, uint32_t call, uint32_t launches, std::span<const FloatOutput> outputs) {
  const uint32_t all_launches = launches - 1 + launches_for_outputs(outputs.size());
  for (uint32_t index = 0; index < all_launches; ++index) {
    StageLaunch launch{reinterpret_cast<StagePage*>(pinned_view_), index == 0 ? arrival_count() : nullptr,
                       call << launch_bits | all_launches, arrival_count() + 1 + call % call_slots};
    if (index + 1 >= launches) {
      const size_t count = std::min<size_t>(outputs.size(), outputs_per_launch);
      std::copy_n(outputs.begin(), count, launch.outputs);
      outputs = outputs.subspan(count);
    }
    try {
      if (index != 0 && index < launches)
        device_.wait_for_count(stream, reinterpret_cast<uint32_t*>(pinned_view_ + offsetof(StagePage, gate)), 0);
      device_.launch(stream, Kernel::stages, blocks_, &launch);
    } catch (...) {
      // The stream's thread would wait for the missing launches.
      if (index != 0) is_broken_ = true;
      throw;
    }
  }
}

void StageQueue::abort() {
  is_broken_ = true;
  // Sequentially consistent, with park(): the gate never stays closed after an abort.
  std::atomic_ref(page_.aborted).store(1);
  std::atomic_ref(page_.gate).store(0);
}

Error StageQueue::error_when_broken() {
  return {TUTTI_ERROR_DEVICE, "The GPU of this stream has failed or stalled. Destroy the stream."};
}

void StageQueue::check() const {
  if (is_broken_) throw error_when_broken();
}

std::optional<StageQueue::Arrival> StageQueue::take_arrival() {
  const uint64_t label = read(page_.arrivals[arrivals_ % arrival_slots]);
  const auto own = static_cast<uint32_t>(label);
  if (label != ((arrivals_ + 1) << label_shift | own)) return std::nullopt;
  ++arrivals_;
  return Arrival{own >> launch_bits, own % (1U << launch_bits)};
}

void StageQueue::begin(Arrival arrival) {
  label_ = arrival.call << launch_bits | arrival.launches;
  launches_left_ = arrival.launches;
}

void StageQueue::prepare(Duration timeout, size_t outputs) {
  timeout_ = timeout;
  output_launches_ = launches_for_outputs(outputs);
}

StageNumber StageQueue::post(const Stage& stage) {
  if (posted_ >= stage_slots) wait_for(posted_ + 1 - stage_slots);
  StagePage::Slot& slot = page_.slots[posted_ % stage_slots];
  slot.stage = stage;
  publish(slot.label, ++posted_ << label_shift | label_);
  if (std::exchange(is_parked_, false)) publish(page_.gate, 0);
  return posted_;
}

StageNumber StageQueue::copy(void* out, const void* in, size_t bytes) {
  return post({.kind = StageKind::copy, .operand_count = 1, .out = out, .count = bytes, .operands = {{in, 1}}});
}

StageNumber StageQueue::scale(tutti_type_t type, void* out, const void* in, Scalar scalar, size_t count) {
  return post({.kind = StageKind::scale,
               .operand_count = 1,
               .out = out,
               .count = count,
               .operands = {{in, 1}},
               .type = type,
               .scalar = scalar});
}

StageNumber StageQueue::reduce(const Arithmetic& arithmetic, void* out, std::span<const Operand> operands,
                               size_t count) {
  if (operands.size() > max_operands) {
    fail(TUTTI_ERROR_DEVICE,
         "a GPU combines at most {} ranks in one step, not {}. Unset TUTTI_REPRODUCIBLE and TUTTI_ALGO.", max_operands,
         operands.size());
  }
  Stage stage{.kind = StageKind::reduce,
              .operand_count = static_cast<uint32_t>(operands.size()),
              .out = out,
              .count = count,
              .type = arithmetic.type,
              .op = arithmetic.op,
              .total_terms = arithmetic.total_terms};
  if (operands.size() <= inline_operands) {
    std::copy(operands.begin(), operands.end(), stage.operands);
    return post(stage);
  }
  wait_for(last_user_of_operands_);
  std::copy(operands.begin(), operands.end(), page_.operands);
  return last_user_of_operands_ = post(stage);
}

StageNumber StageQueue::convert_limbs(StageKind kind, const Arithmetic& arithmetic, void* out, const void* in,
                                      size_t count) {
  return post({.kind = kind,
               .operand_count = 1,
               .out = out,
               .count = count,
               .operands = {{in, 1}},
               .type = arithmetic.type,
               .total_terms = arithmetic.total_terms});
}

void StageQueue::end(bool is_complete) {
  for (; launches_left_ > 0; --launches_left_) post({.kind = is_complete ? StageKind::end : StageKind::fail});
}

// In an idle queue every launch so far has passed the gate, so closing it holds only the next one.
void StageQueue::park() {
  if (is_parked_ || launches_left_ <= output_launches_) return;
  std::atomic_ref(page_.gate).store(~uint32_t{0});
  if (std::atomic_ref(page_.aborted).load() != 0) return abort();
  post({.kind = StageKind::end});
  --launches_left_;
  is_parked_ = true;
}

bool StageQueue::has_finished(StageNumber stage) {
  if (stage <= finished_) return true;
  finished_ = posted_;
  for (uint32_t block = 0; block < blocks_; ++block) {
    finished_ = std::min(finished_, read(page_.cursors[block].finished_stages));
  }
  return stage <= finished_;
}

void StageQueue::wait_for(StageNumber stage) {
  for (Backoff backoff; !has_finished(stage);) pause(backoff);
}

void StageQueue::pause(Backoff& backoff) {
  check();
  if (backoff.waited() > timeout_) {
    is_broken_ = true;
    fail(TUTTI_ERROR_TIMEOUT, "the GPU did not finish a stage in {} s. Check it for faults, or raise TUTTI_TIMEOUT.",
         to_seconds(timeout_));
  }
  backoff.pause();
}

}  // namespace tutti::device
