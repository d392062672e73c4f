#include "engine/gpu/gpu_group.h"

#include <algorithm>

#include "device/backoff.h"
#include "engine/gpu/fused_call.h"

namespace tutti {
namespace {

std::shared_ptr<GroupMemory> make_group_memory(const Communicator& communicator, const device::Device& device) {
  const Membership& group = communicator.group();
  return std::make_shared<GroupMemory>(device, group.rank, group.size(),
                                       Inboxes(find_local_members(communicator).size(), could_be_fused(communicator)));
}

}  // namespace

GpuGroup::GpuGroup(Communicator& communicator, const device::Device& device)
    : communicator_(communicator),
      memory_(make_group_memory(communicator, device)),
      proxy_(std::make_shared<GroupProxy>(communicator, *memory_)),
      routes_(std::make_shared<PeerRoutes>(communicator, memory_, *proxy_)),
      launcher_(std::make_shared<KernelLauncher>(communicator, memory_, proxy_)),
      batches_(communicator, *memory_, *routes_, *proxy_) {
  try {
    watch_.emplace(communicator, *memory_, *launcher_, *routes_, *proxy_);
  } catch (...) {
    // It may have taken notes from the peers, who would not send them again.
    launcher_->fail(current_error());
    routes_->close();
    launcher_->close();
    throw;
  }
  // The collectives of a group of one wait for nothing, and so count as completed.
  if (communicator.group().size() > 1) communicator.sequencer().add_gpu_lane(*launcher_);
}

GpuGroup::~GpuGroup() {
  launcher_->finish();
  watch_.reset();
  routes_->close();
  launcher_->close();
}

void GpuGroup::set_up() {
  const std::lock_guard lock(set_up_mutex_);
  if (plans_) return;
  // The members count on each other from the moment that they have agreed.
  Sequencer::Pledge pledge(communicator_.sequencer());
  try {
    GpuTerms terms = set_up_gpus(communicator_, memory_->device, *routes_, *proxy_);
    const plan::GpuMachine machine = terms.machine;
    batches_.set_most_blocks(machine.most_blocks);
    watch_->next_leader = terms.next_leader;
    if (machine.maps_peers && could_be_fused(communicator_))
      fused_.emplace(communicator_, memory_, *routes_, machine.most_blocks);
    plans_.emplace(communicator_, *memory_, *routes_, *proxy_, std::move(terms));
    // Now, since a job's later allocations may take all memory. Most calls of a fused group do not need it.
    if (!fused_) plans_->allocate_scratch();
    communicator_.services().log.write(
        Level::info, Subsystem::device, "Group \"{}\" uses {}kernels of up to {} blocks on {}.",
        communicator_.group().name, fused_ ? "fused " : "", machine.most_blocks, memory_->device.name());
  } catch (...) {
    communicator_.fail(current_error());
    throw;
  }
  pledge.keep();
}

void GpuGroup::enqueue(const Call& call, const CallBuffers& buffers, Sequencer::Entry& entry, Target target) {
  const kernels::gpu::CallCount count = count_of(call, communicator_.group().size());
  if (communicator_.group().size() == 1) {
    if (!target.is_captured) watch_->count_alone(count);
    Launch launch{{.kernel = kernels::gpu::Kernel::local, .work = describe_lone_call(call)}};
    launch.blocks = blocks_for(launch.argument.work, memory_->device.gpu().multiprocessors);
    return launcher_->launch_alone(launch, entry, target);
  }
  const Situation situation{.kind = call.kind,
                            .ranks = communicator_.group().size(),
                            .is_on_gpu = true,
                            .gpus_map_each_other = fused_.has_value()};
  const bool is_fused = select_executor(situation).executor == Executor::fused_kernel;
  Launch launch = is_fused ? fused_->describe(call, buffers, target.is_captured) : plans_->describe(call, buffers);
  kernels::gpu::CollectiveOrder& order = is_fused ? launch.argument.fused.order : launch.argument.plan.order;
  order.count = count;
  launcher_->launch_collective(launch, order, entry, target);
}

void GpuGroup::enqueue(std::span<const tutti_transfer_t> batch, const CallBuffers& buffers, Target target) {
  BatchCalls::Described described = batches_.describe(batch, buffers, target.is_captured);
  described.launch.argument.batch.count = count_of(batch);
  launcher_->launch_batch(described.launch, *described.receipt, target);
}

void GpuGroup::note_capture(const std::shared_ptr<NativeStream>& stream) {
  const std::lock_guard lock(captures_mutex_);
  std::erase_if(capturing_streams_, [&](const auto& other) { return other.expired() || other.lock() == stream; });
  capturing_streams_.push_back(stream);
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

}  // namespace tutti
