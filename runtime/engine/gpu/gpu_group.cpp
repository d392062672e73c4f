#include "engine/gpu/gpu_group.h"

#include <algorithm>

#include "device/backoff.h"
#include "engine/gpu/blocking.h"
#include "engine/gpu/rank_gpu.h"
#include "engine/host/message_call.h"

namespace tutti {
namespace {

// What each member tells the others.
struct Card {
  device::Share share;
  std::array<uint8_t, 16> gpu_identity;
  uint32_t multiprocessors;
  uint32_t most_blocks;
  uint32_t is_able;
};

// The same on every member.
bool could_be_fused(const Communicator& communicator) {
  const Services& services = communicator.services();
  const Membership& group = communicator.group();
  return services.gpu.settings().uses_peers && !services.planning.forced_algorithm && group.size() > 1 &&
         group.world_ranks.size() <= kernels::gpu::most_fused_ranks &&
         std::all_of(group.world_ranks.begin(), group.world_ranks.end(),
                     [&](int world_rank) { return services.mesh.shares_memory_with(world_rank); });
}

// Ranks that share a GPU wait for each other's blocks, so all must fit at once, and leave room for a second group's.
uint32_t blocks_for(std::span<const Card> cards) {
  uint32_t blocks = kernels::gpu::channel_count;
  for (const Card& card : cards) {
    const auto sharers = static_cast<uint32_t>(std::count_if(
        cards.begin(), cards.end(), [&](const Card& other) { return other.gpu_identity == card.gpu_identity; }));
    blocks = std::min({blocks, card.most_blocks, card.multiprocessors / (2 * sharers)});
  }
  return std::max(blocks, 1U);
}

// The members swap their arenas, and then whether they could map them all.
class FusedSetUp {
 public:
  FusedSetUp(Communicator& communicator, const device::Device& device)
      : communicator_(communicator),
        device_(device),
        rank_(static_cast<size_t>(communicator.group().rank)),
        cards_(communicator.group().world_ranks.size()) {}

  std::shared_ptr<FusedGroup> run() {
    communicator_.await_queue();
    const Ticket ticket = Sequencer::Entry(communicator_.sequencer()).take_ticket();
    communicator_.sequencer().note_set_up(ticket);
    Signature signature = signature_of({.kind = CallKind::gpu_set_up}, ticket);
    signature.on_device = 1;
    Turn turn(communicator_.workspace(), ticket, signature);
    finish(turn, Runner::caller);
    communicator_.group().check();
    turn.begin();
    try {
      std::shared_ptr<FusedGroup> fused = agree(turn);
      turn.complete();
      return fused;
    } catch (...) {
      give_up_now(turn.monitor(), signature, {});
    }
  }

 private:
  std::shared_ptr<FusedGroup> agree(Turn& turn) {
    const Services& services = communicator_.services();
    std::shared_ptr<device::FusedMemory> memory;
    cards_[rank_] = {
        {}, device_.gpu().identity, device_.gpu().multiprocessors, services.gpu.settings().most_fused_blocks};
    attempt(Level::warn, [&] {
      memory = device::FusedMemory::obtain(device_);
      cards_[rank_].share = memory->share();
    });
    if (!all_are_able(turn)) return nullptr;

    attempt(Level::info, [&] {
      std::vector<device::Share> shares;
      for (const Card& card : cards_) shares.push_back(card.share);
      memory->attach(shares, rank_);
    });
    // If the swap fails here, it may still succeed on a peer, whose kernels then write to this arena.
    memory->set_in_use(cards_[rank_].is_able != 0);
    if (!all_are_able(turn)) {
      memory->set_in_use(false);
      return nullptr;
    }
    const uint32_t blocks = blocks_for(cards_);
    services.log.write(Level::info, Subsystem::device, "Group \"{}\" uses fused kernels of up to {} blocks on {}.",
                       communicator_.group().name, blocks, device_.name());
    return std::make_shared<FusedGroup>(communicator_, device_, std::move(memory), blocks);
  }

  template <typename Step>
  void attempt(Level level, Step step) {
    cards_[rank_].is_able = 0;
    try {
      step();
      cards_[rank_].is_able = 1;
    } catch (const Error& error) {
      communicator_.services().log.write(level, Subsystem::device, "The GPU calls of group \"{}\" are staged. {}",
                                         communicator_.group().name, error.what());
    }
  }

  bool all_are_able(Turn& turn) {
    const Call call{.kind = CallKind::gpu_set_up,
                    .in = reinterpret_cast<std::byte*>(&cards_[rank_]),
                    .out = reinterpret_cast<std::byte*>(cards_.data()),
                    .count = sizeof(Card),
                    .in_place = true};
    MessageCall swap(turn, call, turn.workspace.plans.find(call));
    run_steps(swap, turn, Runner::caller);
    return std::all_of(cards_.begin(), cards_.end(), [](const Card& card) { return card.is_able != 0; });
  }

  Communicator& communicator_;
  const device::Device& device_;
  size_t rank_;
  std::vector<Card> cards_;
};

}  // namespace

const std::shared_ptr<FusedGroup>& GpuGroup::fused(const device::Device& device) {
  const std::lock_guard lock(mutex_);
  if (!is_set_up_ && could_be_fused(communicator_)) fused_ = FusedSetUp(communicator_, device).run();
  is_set_up_ = true;
  if (fused_ && !watch_) {
    communicator_.sequencer().add_fused_lane(*fused_);
    watch_.emplace(communicator_, *fused_, has_graphs_);
  }
  return fused_;
}

void GpuGroup::note_capture(const std::shared_ptr<NativeStream>& stream) {
  const std::lock_guard lock(captures_mutex_);
  std::erase_if(capturing_streams_, [&](const auto& other) { return other.expired() || other.lock() == stream; });
  capturing_streams_.push_back(stream);
  has_graphs_ = true;
}

void GpuGroup::await_replays() noexcept try {
  const auto is_busy = [](const std::weak_ptr<NativeStream>& weak) {
    const std::shared_ptr<NativeStream> stream = weak.lock();
    return stream && stream->has_work_left();
  };
  for (device::Backoff backoff; !communicator_.group().has_failed(); backoff.pause()) {
    std::unique_lock lock(captures_mutex_);
    if (std::none_of(capturing_streams_.begin(), capturing_streams_.end(), is_busy)) return;
    lock.unlock();
    if (backoff.waited() > 20ms) communicator_.monitor().check_interrupt();
    // Later than a replay's own wait would time out, which names the cause.
    if (backoff.waited() > communicator_.monitor().timeout() + 2 * time_for_a_diagnosis)
      throw error_for_late_kernel(communicator_);
  }
} catch (...) {
  communicator_.fail(current_error());
}

void GpuGroup::finish() {
  const std::lock_guard lock(mutex_);
  if (fused_) fused_->finish();
}

GpuGroup::~GpuGroup() {
  if (!fused_) return;
  fused_->finish();
  watch_.reset();
  fused_->close();
}

}  // namespace tutti
