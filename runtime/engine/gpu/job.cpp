#include "engine/gpu/job.h"

#include <algorithm>

#include "engine/gpu/collective.h"
#include "engine/gpu/gpu_group.h"

namespace tutti {
namespace {

// A launch that is not needed still takes a few microseconds, so a call gets one for each such time on the network.
constexpr double nanoseconds_for_a_launch = 100e3;
constexpr double assumed_megabits_per_second = 10e3;

}  // namespace

uint32_t DeviceJob::Work::launches(const Communicator& communicator) const {
  const Mesh& mesh = communicator.services().mesh;
  const Membership& group = communicator.group();
  const auto* collective = std::get_if<Call>(&call);
  const bool stays_on_host = std::all_of(group.world_ranks.begin(), group.world_ranks.end(), [&](int world_rank) {
    return world_rank == group.world_rank_of(group.rank) || mesh.shares_memory_with(world_rank);
  });
  // The second is for a peer that is late.
  if (stays_on_host) return group.size() == 1 ? 1 : 2;
  const size_t bytes = collective == nullptr ? std::get<DeviceBatch>(call).bytes()
                                             : collective->longest_count() * type_bytes(collective->type) *
                                                   (collective->is_elementwise() ? 2 : group.world_ranks.size());
  const auto megabits = static_cast<double>(mesh.network()->megabits_per_second());
  const double nanoseconds = static_cast<double>(bytes) * 8e3 / (megabits > 0 ? megabits : assumed_megabits_per_second);
  return static_cast<uint32_t>(
      std::min<double>(2 + nanoseconds / nanoseconds_for_a_launch, device::StageQueue::most_launches));
}

DeviceJob::DeviceJob(Communicator& communicator, GroupHold hold, Work work)
    : communicator_(communicator), hold_(std::move(hold)), work_(std::move(work)) {
  const std::shared_ptr<void>& unplaced = communicator.on_gpu().unplaced;
  if (unplaced.use_count() > 1) unplaced_ = unplaced;
}

DeviceJob::DeviceJob(Communicator& communicator, GroupFinder finder, Work work)
    : communicator_(communicator),
      finder_(std::move(finder)),
      work_(std::move(work)),
      unplaced_(communicator.on_gpu().unplaced) {
  if (std::holds_alternative<Call>(work_.call)) replayable_ = communicator.on_gpu().replayable;
}

void DeviceJob::admit(Sequencer::Entry* entry) noexcept {
  if (entry != nullptr) ticket_ = entry->defer();
  if (unplaced_) {
    place_in_queue_ = communicator_.sequencer().join_queue();
  } else {
    take_place();
  }
}

void DeviceJob::take_place() noexcept {
  Sequencer& sequencer = communicator_.sequencer();
  if (place_in_queue_) communicator_.await_head_of_queue(*place_in_queue_, Runner::helper);
  if (auto* batch = std::get_if<DeviceBatch>(&work_.call)) {
    batch->take_positions(communicator_);
  } else {
    ticket_ = sequencer.redeem(finder_ ? Sequencer::Entry(sequencer).defer() : ticket_);
  }
  has_place_ = true;
  if (place_in_queue_) sequencer.leave_queue();
}

void DeviceJob::run(device::StageQueue& stages) {
  const GroupHold hold = finder_ ? finder_() : hold_;
  if (!hold) throw error_for_late_replay();
  const Health::Counted busy(communicator_.services().health.busy_streams);
  if (!has_place_) take_place();
  has_place_ = false;
  stages.prepare(communicator_.monitor().timeout(), work_.outputs.size());
  const Workplace place{stages, work_.buffers};
  if (const auto* batch = std::get_if<DeviceBatch>(&work_.call)) return batch->run(communicator_, place);
  run_device_collective(communicator_, std::get<Call>(work_.call), ticket_, place);
}

}  // namespace tutti
