// How a communicator starts, has children and ends.
#include <tutti/tutti_tracker.h>

#include <numeric>
#include <span>
#include <utility>

#include "claim.h"
#include "communicator.h"
#include "failure.h"

namespace tutti::nccl {
namespace {

using namespace std::chrono_literals;

// Only members take part, so it works whatever became of the other ranks.
tutti_group_t create_group(const World& world, const std::string& name, const std::vector<int>& world_ranks) {
  tutti_group_t group = nullptr;
  check(tutti_context_set_current(world.context()));
  check(tutti_group_create(name.c_str(), world_ranks.data(), static_cast<int>(world_ranks.size()), &group));
  return group;
}

// FNV-1a. It tells apart lists of ranks, and lineages, that are too long to spell out.
uint64_t digest(const auto& items) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const auto item : items) hash = (hash ^ static_cast<uint64_t>(item)) * 0x100000001b3;
  return hash;
}

// A lineage names a group, so it must stay short however many ancestors it has.
std::string descend(const std::string& parent, const std::string& step) {
  constexpr size_t most_parent_bytes = 100;
  if (parent.size() <= most_parent_bytes) return fmt::format("{}/{}", parent, step);
  return fmt::format("nccl/{:x}/{}", digest(parent), step);
}

UniqueId complement_of(UniqueId id) {
  for (std::byte& byte : std::as_writable_bytes(std::span(id.bytes))) byte = ~byte;
  return id;
}

}  // namespace

void Communicator::throw_if_aborted() const {
  if (is_aborted_) fail(Result::remote_error, "The communicator was aborted while it started.");
}

// The communicator is a group of all ranks, not the world itself, so that it can end before its children.
void Communicator::start(const Venue& venue, int rank, int size) {
  std::unique_lock lock(mutex_);
  throw_if_aborted();
  awaited_tracker_ = venue.address;
  place_.rank = rank;
  lock.unlock();
  std::shared_ptr<World> world;
  FirstFailure failure;
  failure.attempt([&] { world = std::make_shared<World>(venue, rank, size); });
  lock.lock();
  awaited_tracker_.clear();
  lock.unlock();
  failure.throw_if_any();

  std::vector<int> everyone(static_cast<size_t>(size));
  std::iota(everyone.begin(), everyone.end(), 0);
  tutti_group_t group = create_group(*world, "nccl", everyone);
  adopt(std::move(world), group, "nccl");
}

void Communicator::split(int color, int key, Claim& claim, Communicator* child) {
  check_open();
  // Nothing may fail between the split and `adopt`, where the other ranks wait for this one.
  std::string lineage = descend(lineage_, fmt::format("split{}.{}", split_count_ + 1, color));
  tutti_group_t group = nullptr;
  claim.spend();
  check(tutti_group_split(place_.group, color == no_color ? TUTTI_NO_COLOR : color, key, &group));
  ++split_count_;
  if (child != nullptr) child->adopt(world_, group, std::move(lineage));
}

// Not tutti_group_shrink, which finds the survivors by itself and always fails the parent.
void Communicator::shrink(const std::vector<int>& remaining_ranks, Communicator& child) {
  tutti_group_t parent = place().group;
  std::vector<int> world_ranks = remaining_ranks;
  for (int& rank : world_ranks) check(tutti_group_to_world_rank(parent, rank, &rank));
  // Counted for each list, since a rank knows nothing of the shrinks that left it out.
  std::string name =
      descend(lineage_, fmt::format("shrink{}.{:x}", ++shrink_counts_[remaining_ranks], digest(remaining_ranks)));
  tutti_group_t group = create_group(*world_, name, world_ranks);
  child.adopt(world_, group, std::move(name));
}

// Not tutti_group_grow, since NCCL's newcomers have their ranks and meet at an id.
void Communicator::grow(const UniqueId& id, int size, Claim& claim, Communicator& child) {
  check_open();
  // With their complements, so that two different ids show.
  std::array<UniqueId, 2> given{id, id.bytes == UniqueId{}.bytes ? id : complement_of(id)};
  claim.spend();
  check(tutti_all_reduce(&given, &given, sizeof given, TUTTI_UINT8, TUTTI_BOR, place_.group, nullptr));
  if (given[1].bytes != complement_of(given[0]).bytes) {
    fail(Result::invalid_usage,
         "The members passed no unique id, or different ones. The rank that called ncclCommGetUniqueId passes it, and "
         "the others pass NULL.");
  }
  child.start(venue_of(given[0]), place_.rank, size);
}

void Communicator::adopt(std::shared_ptr<World> world, tutti_group_t group, std::string lineage) {
  world_ = std::move(world);
  lineage_ = std::move(lineage);
  try {
    std::unique_lock lock(mutex_);
    place_.group = group;
    throw_if_aborted();
    lock.unlock();
    Place place{group};
    check(tutti_group_rank(group, &place.rank));
    check(tutti_group_size(group, &place.size));
    agree_and_prepare(place);
    lock.lock();
    place_ = place;
    phase_ = Phase::open;
    count_early_calls();
  } catch (const std::exception& error) {
    // The others are about to wait for this rank.
    tutti_group_abort(group, error.what());
    throw;
  }
}

void Communicator::agree_and_prepare(Place& place) {
  const bool has_gpu = device != TUTTI_NO_DEVICE;
  if (has_gpu) check(tutti_device_set(backend, device));
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  std::array<int64_t, 2> greatest{now.count(), has_gpu ? TUTTI_NO_RANK : place.rank};
  check(tutti_all_reduce(&greatest, &greatest, greatest.size(), TUTTI_INT64, TUTTI_MAX, place.group, nullptr));
  place.start_time_ns = greatest[0];
  place.rank_without_gpu = static_cast<int>(greatest[1]);
  if (place.rank_without_gpu != TUTTI_NO_RANK) return;

  const auto lock = lock_streams();
  check(tutti_context_set_current(world_->context()));
  check(tutti_stream_wrap(backend, TUTTI_NO_NATIVE_STREAM, &gpu_stream_));
  check(tutti_group_prepare(place.group, gpu_stream_));
}

// The program may have destroyed the stream of its last call.
tutti_stream_t Communicator::detach_gpu_stream() {
  const auto lock = lock_streams();
  if (gpu_stream_ != nullptr) tutti_stream_set_native(gpu_stream_, TUTTI_NO_NATIVE_STREAM);
  return gpu_stream_;
}

void Communicator::finalize() {
  check_open();
  {
    const std::lock_guard lock(mutex_);
    phase_ = Phase::finalized;
  }
  try {
    complete_queued_calls();
  } catch (...) {
    // The group may be gone, and ncclCommGetAsyncError must still tell.
    const std::lock_guard lock(mutex_);
    finalize_failure_ = std::current_exception();
    throw;
  }
}

void Communicator::complete_queued_calls() {
  check(tutti_group_status(place_.group));
  // Only the group's end waits for its calls on all the streams that they were made on. The wrapper then reports.
  if (tutti_stream_t stream = detach_gpu_stream()) {
    check(tutti_group_destroy(place_.group));
    check(tutti_stream_wait(stream));
  }
}

void Communicator::close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(phase_, Phase::closed) == Phase::closed) return;
  // Queued calls may use these, so they go last.
  const auto buffers = std::exchange(buffers_, {});
  const auto operators = std::exchange(operators_, {});
  lock.unlock();

  // What the streams report is the group's failure, which is no reason to keep the program from cleaning up.
  detach_gpu_stream();
  std::vector<GpuMemory> snapshot_memories;
  {
    const auto streams_lock = lock_streams();
    snapshot_memories.swap(snapshot_memories_);
    for (tutti_stream_t* stream : {&gpu_stream_, &host_streams_[0].handle, &host_streams_[1].handle}) {
      if (*stream != nullptr) tutti_stream_destroy(std::exchange(*stream, nullptr));
    }
  }
  const std::shared_ptr<World> world = std::move(world_);
  // Ending the context with its last group in it reports a mismatch that this rank's last call could not see.
  if (world.use_count() == 1) return check(tutti_context_destroy(world->context()));
  if (world) tutti_group_destroy(place_.group);
}

void Communicator::give_way() {
  const std::lock_guard lock(mutex_);
  if (phase_ != Phase::closed) phase_ = Phase::replaced;
  tutti_group_abort(place_.group, "ncclCommShrink was called with NCCL_SHRINK_ABORT.");
}

void Communicator::abort() {
  std::unique_lock lock(mutex_);
  is_aborted_ = true;
  while (!awaited_tracker_.empty()) {
    tutti_tracker_cancel_init(awaited_tracker_.c_str(), place_.rank);
    turn_ended_.wait_for(lock, 5ms);
  }
  if (place_.group == nullptr) return;
  // While it starts, all the others wait for this rank.
  (phase_ == Phase::starting ? tutti_group_abort : tutti_group_leave)(place_.group, "ncclCommAbort was called.");
}

}  // namespace tutti::nccl
