#include "engine/communicator.h"

#include "engine/gpu/gpu_group.h"

namespace tutti {

Communicator::Communicator(Services& services, Membership membership)
    : services_(services),
      group_(std::move(membership)),
      sequencer_(services.health, group_),
      plans_(services, group_) {
  services_.health.add(group_);
}

Communicator::~Communicator() {
  gpu_.reset();
  services_.health.remove(group_);
  open_links_.clear();
  services_.mesh.retire(group_.id);
}

void Communicator::await_end_of_calls() {
  { const Turn after_queued_calls(*this, Sequencer::Entry(sequencer_).take_ticket()); }
  on_gpu().finish();
}

GpuGroup& Communicator::on_gpu() {
  std::call_once(has_gpu_, [&] {
    gpu_ = std::make_unique<GpuGroup>(*this);
    is_on_gpu_ = true;
  });
  return *gpu_;
}

void Communicator::await_replays() noexcept {
  if (is_on_gpu_) gpu_->await_replays();
}

Link& Communicator::open_link(Lane lane, int peer) {
  const std::lock_guard lock(opening_);
  std::atomic<Link*>& entry = group_.links().for_writing(lane, peer);
  if (Link* found = entry.load(std::memory_order_relaxed)) return *found;
  Link& link = *open_links_.emplace_back(services_.mesh.open(group_.world_rank_of(peer), channel_of(group_.id, lane)));
  entry.store(&link, std::memory_order_release);
  return link;
}

}  // namespace tutti
