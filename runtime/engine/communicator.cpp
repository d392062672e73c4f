#include "engine/communicator.h"

#include "engine/gpu/gpu_group.h"
#include "health/call_text.h"
#include "support/interrupt.h"

namespace tutti {

Communicator::Communicator(Services& services, Membership membership)
    : services_(services), group_(std::move(membership)), plans_(services, group_) {
  services_.health.add(group_);
}

Communicator::~Communicator() {
  gpu_.reset();
  services_.health.remove(group_);
  open_links_.clear();
  services_.mesh.retire(group_.id);
}

void Communicator::check_interrupt() {
  if (group_.has_failed()) return;
  try {
    tutti::check_interrupt();
  } catch (const Error& error) {
    fail({error.code(), describe_failure(group_.name, group_.rank, error.what())});
  }
}

// A turn cannot be given up, but after a failure the calls before it end soon.
void Communicator::await_turn(uint64_t turn) noexcept {
  Stopwatch waited;
  turn_ended_.wait_until([&] {
    if (waited.lap() > 20ms) check_interrupt();
    // Acquire: as in Turn.
    return serving_.load(std::memory_order_acquire) == turn;
  });
}

void Communicator::await_places(uint64_t calls) noexcept {
  turn_ended_.wait_until([&] { return placed_ >= calls; });
}

GpuGroup& Communicator::on_gpu() {
  std::call_once(has_gpu_, [&] { gpu_ = std::make_unique<GpuGroup>(*this); });
  return *gpu_;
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
