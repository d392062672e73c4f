#include "engine/gpu/job.h"

#include <algorithm>

#include "engine/gpu/collective.h"
#include "engine/gpu/gpu_group.h"

namespace tutti {
namespace {

// A leg that is not needed still takes a few microseconds, so a call gets one for each such time on the network.
constexpr double nanoseconds_for_a_leg = 100e3;
constexpr double assumed_megabits_per_second = 10e3;

}  // namespace

uint32_t DeviceJob::Work::legs(const Communicator& communicator) const {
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
      std::min<double>(2 + nanoseconds / nanoseconds_for_a_leg, device::StageQueue::most_legs));
}

DeviceJob::DeviceJob(Communicator& communicator, GroupHold hold, Work work)
    : communicator_(communicator), hold_(std::move(hold)), work_(std::move(work)) {
  const std::shared_ptr<void>& unplaced = communicator.on_gpu().unplaced;
  if (unplaced.use_count() > 1) {
    unplaced_ = unplaced;
    place_in_queue_ = communicator.queue_for_place();
  } else {
    take_place();
  }
}

DeviceJob::DeviceJob(Communicator& communicator, GroupFinder finder, Work work)
    : communicator_(communicator),
      finder_(std::move(finder)),
      work_(std::move(work)),
      unplaced_(communicator.on_gpu().unplaced) {}

void DeviceJob::take_place() {
  if (place_in_queue_) communicator_.await_places(*place_in_queue_);
  if (auto* batch = std::get_if<DeviceBatch>(&work_.call)) {
    batch->take_turns(communicator_);
  } else {
    ticket_ = communicator_.take_ticket();
  }
  has_place_ = true;
  if (place_in_queue_) communicator_.note_placed();
}

void DeviceJob::run(device::StageQueue& stages) {
  const GroupHold hold = finder_ ? finder_() : hold_;
  if (!hold) {
    fail(TUTTI_ERROR_STALE_HANDLE,
         "A graph replayed a call on a group that was destroyed. Let its replays end before destroying a group.");
  }
  const Health::Counted busy(communicator_.services().health.busy_streams);
  if (!has_place_) take_place();
  has_place_ = false;
  stages.set_timeout(communicator_.services().timeout);
  const Workplace place{stages, work_.buffers};
  if (const auto* batch = std::get_if<DeviceBatch>(&work_.call)) return batch->run(communicator_, place);
  run_device_collective(communicator_, std::get<Call>(work_.call), ticket_, place);
}

}  // namespace tutti
