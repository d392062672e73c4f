#include "engine/gpu/fused_group.h"

#include <cstring>

#include "device/backoff.h"
#include "device/pinned_words.h"
#include "engine/gpu/fused_call.h"
#include "engine/gpu/rank_gpu.h"

namespace tutti {

using namespace kernels::gpu;

namespace {

// A graph keeps the views that it was captured with, so a capture waits this long for peers to map its buffers.
constexpr Duration capture_patience = 2s;
// How long the kernels of a failed group get to leave.
constexpr Duration abort_patience = 500ms;

}  // namespace

FusedGroup::FusedGroup(Communicator& communicator, device::Device device, std::shared_ptr<device::FusedMemory> memory,
                       uint32_t blocks)
    : communicator_(&communicator),
      device_(device),
      blocks_(blocks),
      status_(&memory->status()),
      memory_(std::move(memory)),
      tally_(memory_->tally()) {}

uint32_t FusedGroup::describe(const Call& call, const CallBuffers& buffers, bool is_captured,
                              FusedCall& fused_call) const {
  memory_->describe(fused_call);
  const uint32_t blocks = describe_fused_call(call, blocks_, fused_call);
  Signature signature = signature_of(call, {});
  signature.sequence = 0;
  signature.on_device = 1;
  static_assert(sizeof signature == word_of_order * sizeof(uint64_t));
  std::memcpy(fused_call.signature, &signature, sizeof signature);
  if (!fused_call.is_one_shot) add_views(call, buffers, is_captured, fused_call);
  return blocks;
}

void FusedGroup::capture(const Call& call, const CallBuffers& buffers, void* native) {
  FusedCall fused_call{};
  const uint32_t blocks = describe(call, buffers, true, fused_call);
  {
    const std::lock_guard lock(capture_mutex_);
    fused_call.slot = call_slots / 2 + captured_calls_++ % (call_slots / 2);
  }
  show_refusals();
  device_.keep_with_graph(native, memory_, buffers, communicator_->services().gpu.views().mappings());
  device_.launch(native, Kernel::fused, blocks, &fused_call);
}

void FusedGroup::show_refusals() {
  const std::lock_guard lock(capture_mutex_);
  const uint64_t refusals = communicator_->sequencer().refusals();
  if (captured_calls_ == 0 || refusals == shown_refusals_) return;
  memory_->set_refusals(refusals);
  shown_refusals_ = refusals;
}

FusedLane::Completed FusedGroup::completed() const {
  return {device::read(status_->completed_direct_calls), device::read(status_->completed_replays)};
}

void FusedGroup::launch(const Call& call, const CallBuffers& buffers, Sequencer::Entry& entry, bool knows_position,
                        void* native) {
  FusedCall fused_call{};
  const uint32_t blocks = describe(call, buffers, false, fused_call);
  const std::lock_guard in_order(launch_mutex_);
  const Position position = entry.place_fused();
  fused_call.signature[word_of_position] = knows_position ? position.numbers + 1 : 0;
  fused_call.signature[word_of_order] = position.refusals << refusal_shift | (position.host_calls % UINT32_MAX + 1);
  fused_call.direct_number = launched_calls_ + 1;
  fused_call.slot = fused_call.direct_number % (call_slots / 2);
  fused_call.blocks_before = launched_blocks_;
  fused_call.blocks_after = fused_call.blocks_before + blocks;
  try {
    if (fused_call.in_views[0] != 0 || fused_call.out_views[0] != 0) {
      const std::lock_guard lock(mutex_);
      buffers_in_use_.emplace_back(fused_call.blocks_after, buffers);
    }
    // The kernel would wait for the call before it by itself, but could take the multiprocessors that that one needs.
    if (std::exchange(last_native_, native) != native && has_work_left() &&
        can_wait_in_stream(device_, *communicator_)) {
      device_.wait_for_count(native,
                             reinterpret_cast<const uint32_t*>(reinterpret_cast<std::byte*>(fused_call.status) +
                                                               offsetof(StatusPage, gate)),
                             static_cast<uint32_t>(fused_call.blocks_before));
    }
    device_.launch(native, Kernel::fused, blocks, &fused_call);
  } catch (...) {
    // The other ranks would wait for the call, and a replay that never waits would not see the abort, and pass for it.
    fail(current_error());
    communicator_->sequencer().refuse({});
    throw;
  }
  launched_blocks_ = fused_call.blocks_after;
  ++launched_calls_;
}

void FusedGroup::add_views(const Call& call, const CallBuffers& buffers, bool is_captured,
                           FusedCall& fused_call) const {
  // Peers must see the input scaled, and an all-to-all in place overwrites what they have yet to read.
  const bool shows_input = !fused_call.scales && !(call.kind == CallKind::all_to_all && call.in_place);
  const Duration patience = is_captured ? capture_patience : 0s;
  const auto show = [&](const void* data, std::span<uint64_t, most_fused_ranks> views) {
    const device::SharedBuffer* buffer = buffers.find(static_cast<const std::byte*>(data), 1);
    if (buffer != nullptr && !find_views(*buffer, data, patience, views.data()))
      std::fill(views.begin(), views.end(), 0);
  };
  if (shows_input) show(fused_call.in, fused_call.in_views);
  if (fused_call.sharded_bytes != 0) show(fused_call.out, fused_call.out_views);
}

bool FusedGroup::find_views(const device::SharedBuffer& buffer, const void* data, Duration patience,
                            uint64_t* views) const {
  const GroupState& group = communicator_->group();
  for (device::Backoff backoff;; backoff.pause()) {
    bool all_answered = true;
    for (int peer = 0; peer < group.size(); ++peer) {
      const std::optional<uint64_t> view =
          peer == group.rank ? reinterpret_cast<uint64_t>(data)
                             : communicator_->services().gpu.views().view_of(
                                   buffer, static_cast<const std::byte*>(data), group.world_rank_of(peer));
      if (view == 0) return false;
      views[peer] = view.value_or(0);
      all_answered &= view.has_value();
    }
    if (all_answered || backoff.waited() >= patience || group.has_failed()) return all_answered;
  }
}

bool FusedGroup::has_work_left() const { return device::read(status_->ended_blocks) < launched_blocks_; }

void FusedGroup::release_buffers_of_ended_calls() {
  const std::lock_guard lock(mutex_);
  const uint64_t ended = device::read(status_->ended_blocks);
  while (!buffers_in_use_.empty() && buffers_in_use_.front().first <= ended) buffers_in_use_.pop_front();
}

void FusedGroup::abort(const Error& cause) noexcept {
  const std::lock_guard lock(mutex_);
  if (!cause_) cause_ = cause;
  device::publish(status_->aborted, 1);
  device::publish(status_->gate, launched_blocks_);
}

void FusedGroup::fail(const Error& cause) {
  const std::lock_guard lock(mutex_);
  if (communicator_ != nullptr) communicator_->fail(cause);
}

void FusedGroup::finish() const {
  Stopwatch since_failure;
  for (device::Backoff backoff; has_work_left(); backoff.pause()) {
    if (communicator_->group().has_failed() && since_failure.lap() > abort_patience) return;
  }
}

void FusedGroup::close() {
  abort(late_replay_);
  const std::lock_guard lock(mutex_);
  is_cut_short_ = has_work_left();
  if (is_cut_short_) memory_->never_release();
  buffers_in_use_.clear();
  memory_.reset();
  communicator_ = nullptr;
}

uint64_t FusedGroup::abandoned() const {
  const std::lock_guard lock(mutex_);
  return tally_->abandoned_blocks() + (is_cut_short_ ? 1 : 0);
}

void FusedGroup::throw_cause() const {
  const std::lock_guard lock(mutex_);
  // Through the group, which notes that its failure was told.
  if (communicator_ != nullptr) communicator_->group().check();
  throw cause_ ? *cause_ : Error(TUTTI_ERROR_INTERNAL, "A kernel gave up for no reason.");
}

}  // namespace tutti
