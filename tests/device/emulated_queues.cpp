#include "emulated_queues.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "emulated_probe.h"

namespace tutti::emulated {

GpuQueues& GpuQueues::of(int gpu) {
  // Never freed: threads may call while the process exits.
  static auto* const all = new GpuQueues[test::emulated_gpus];
  return all[gpu];
}

GpuQueues::GpuQueues() {
  const char* count = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  queues_.resize(count == nullptr ? 8 : std::clamp<size_t>(std::strtoul(count, nullptr, 10), 1, 32));
}

void GpuQueues::add_stream(const void* stream, StreamKind kind) {
  const std::lock_guard lock(mutex_);
  members_[stream] = {kind};
}

void GpuQueues::remove_stream(const void* stream) {
  const std::lock_guard lock(mutex_);
  if (Queue* queue = members_.at(stream).queue) --queue->streams;
  members_.erase(stream);
}

GpuQueues::Queue& GpuQueues::least_used_queue() { return *std::ranges::min_element(queues_, {}, &Queue::streams); }

GpuQueues::Queue& GpuQueues::queue_of(Member& member) {
  if (member.queue == nullptr) {
    member.queue = &least_used_queue();
    ++member.queue->streams;
  }
  return *member.queue;
}

void GpuQueues::await_room(const void* stream) {
  std::unique_lock lock(mutex_);
  const std::deque<Event>& starts = queue_of(members_.at(stream)).launch_starts;
  const Event oldest = starts.size() < launch_queue_depth ? Event() : starts.front();
  lock.unlock();
  await(oldest);
}

Turn GpuQueues::take_turn(const void* stream, std::initializer_list<device::Order*> orders, bool begins_launch) {
  Turn turn;
  const std::lock_guard lock(mutex_);
  Member& own = members_.at(stream);
  Queue& queue = queue_of(own);
  turn.before.push_back(std::exchange(queue.last_start, turn.start.get_future()));
  if (begins_launch) queue.launch_starts.push_back(queue.last_start);
  if (queue.launch_starts.size() > launch_queue_depth) queue.launch_starts.pop_front();
  for (const auto& [name, other] : members_) {
    if (own.kind != StreamKind::non_blocking && other.kind != StreamKind::non_blocking && other.kind != own.kind)
      turn.before.push_back(other.last_end);
  }
  own.last_end = turn.end.get_future();
  for (device::Order* order : orders) {
    if (order != nullptr) turn.before.push_back(std::exchange(order->last_end, own.last_end));
  }
  return turn;
}

void GpuQueues::pass_a_queue() {
  std::unique_lock lock(mutex_);
  const Event last_start = least_used_queue().last_start;
  lock.unlock();
  await(last_start);
}

void GpuQueues::await_all_work() {
  std::vector<Event> ends;
  std::unique_lock lock(mutex_);
  ends.reserve(members_.size());
  for (const auto& [name, member] : members_) ends.push_back(member.last_end);
  lock.unlock();
  std::ranges::for_each(ends, await);
}

}  // namespace tutti::emulated
