#include "engine/device_job.h"

#include <mutex>
#include <set>

#include "engine/device_collective.h"

namespace tutti {
namespace {

// One entry for each captured job, on any stream. The id tells a group from a destroyed one at the same address.
struct CapturedGroups {
  std::mutex mutex;
  std::multiset<std::pair<const Communicator*, uint64_t>> entries;
};

// Never destroyed, since a program may exit with streams alive.
CapturedGroups& captured_groups() {
  static auto* groups = new CapturedGroups;
  return *groups;
}

}  // namespace

DeviceJob::DeviceJob(Communicator& communicator, GroupHold hold, Work work)
    : communicator_(communicator), group_id_(communicator.group().id), hold_(std::move(hold)), work_(std::move(work)) {
  const std::lock_guard lock(captured_groups().mutex);
  if (!captured_groups().entries.contains({&communicator_, group_id_})) take_place();
}

DeviceJob::DeviceJob(Communicator& communicator, GroupFinder finder, Work work)
    : communicator_(communicator),
      group_id_(communicator.group().id),
      finder_(std::move(finder)),
      work_(std::move(work)) {
  const std::lock_guard lock(captured_groups().mutex);
  captured_groups().entries.emplace(&communicator_, group_id_);
}

DeviceJob::~DeviceJob() {
  if (!finder_) return;
  CapturedGroups& groups = captured_groups();
  const std::lock_guard lock(groups.mutex);
  groups.entries.erase(groups.entries.find({&communicator_, group_id_}));
}

void DeviceJob::take_place() {
  if (auto* batch = std::get_if<DeviceBatch>(&work_)) {
    batch->take_turns(communicator_);
  } else {
    ticket_ = communicator_.take_ticket();
  }
  has_place_ = true;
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
  if (const auto* batch = std::get_if<DeviceBatch>(&work_)) return batch->run(communicator_, stages);
  run_device_collective(communicator_, std::get<Call>(work_), ticket_, stages);
}

}  // namespace tutti
