#include "engine/gpu/stream.h"

#include <algorithm>

#include "engine/gpu/fused_call.h"
#include "engine/gpu/gpu_group.h"
#include "engine/gpu/rank_gpu.h"
#include "support/mpi_progress.h"
#include "topology/home.h"

namespace tutti {

std::unique_ptr<Stream> DeviceStream::wrap(const device::Device& device, void* native, MakeGroupFinder make_finder) {
  device.load_kernels();
  const topology::AtHome at_home;
  return std::unique_ptr<Stream>(new DeviceStream(device, native, make_finder));
}

void* DeviceStream::native_for_a_call() const {
  const std::optional<void*> native = native_->get();
  if (!native) fail(TUTTI_ERROR_ARGUMENT, "the wrapper has no native stream. Call tutti_stream_set_native.");
  return *native;
}

void DeviceStream::prepare(Communicator& communicator) {
  communicator.services().gpu.bind(device_);
  communicator.on_gpu().fused(device_);
}

void DeviceStream::enqueue(Communicator& communicator, GroupHold hold, Call call, Sequencer::Entry& entry) {
  const Membership& members = communicator.group();
  void* native = native_for_a_call();
  const bool is_captured = device_.is_capturing(native);
  CallBuffers buffers = check_for_device(device_, communicator, call, is_captured);
  if (members.size() == 1) return run_alone(call, native, is_captured, entry);
  GpuGroup& group = communicator.on_gpu();
  const std::shared_ptr<FusedGroup>& fused = group.fused(device_);
  if (is_captured) group.note_capture(native_);
  const Situation situation{
      .kind = call.kind, .ranks = members.size(), .is_on_gpu = true, .gpus_map_each_other = fused != nullptr};
  if (select_executor(situation).executor == Executor::staged_kernel) {
    FloatOutputs outputs = float_outputs_of(call, members.rank, members.size());
    return stage(communicator, hold, {std::move(call), std::move(buffers), std::move(outputs)}, native, is_captured,
                 &entry);
  }
  note_use_of(fused);
  if (!is_captured) return fused->launch(call, buffers, entry, group.knows_position(), native);
  fused->capture(call, buffers, native);
  entry.end_as_capture();
}

void DeviceStream::run_alone(const Call& call, void* native, bool is_captured, Sequencer::Entry& entry) {
  const kernels::gpu::LocalWork work = describe_lone_call(call);
  if (work.count != 0)
    device_.launch(native, kernels::gpu::Kernel::local, blocks_for(work, device_.gpu().multiprocessors), &work);
  if (is_captured) return entry.end_as_capture();
  entry.place_fused();
}

void DeviceStream::enqueue(Communicator& communicator, GroupHold hold, std::span<const tutti_transfer_t> batch) {
  void* native = native_for_a_call();
  const bool is_captured = device_.is_capturing(native);
  CallBuffers buffers = check_for_device(device_, communicator, batch, is_captured);
  stage(communicator, hold,
        {DeviceBatch(communicator, batch), std::move(buffers), float_outputs_of(batch, communicator.group().rank)},
        native, is_captured, nullptr);
}

void DeviceStream::stage(Communicator& communicator, const GroupHold& hold, DeviceJob::Work work, void* native,
                         bool is_captured, Sequencer::Entry* entry) {
  if (!is_captured) return stager_->submit(communicator, hold, std::move(work), native, entry);
  stager_->capture(communicator, make_finder_(hold), std::move(work), native);
  if (entry != nullptr) entry->end_as_capture();
}

void DeviceStream::note_use_of(const std::shared_ptr<FusedGroup>& fused) {
  const std::lock_guard lock(mutex_);
  if (std::any_of(fused_groups_.begin(), fused_groups_.end(),
                  [&](const UsedGroup& used) { return used.fused == fused; }))
    return;
  std::erase_if(fused_groups_, [](const UsedGroup& used) {
    return used.fused->is_over() && used.fused->abandoned() == used.abandoned;
  });
  fused_groups_.push_back({fused, 0});
}

bool DeviceStream::test() {
  bool is_idle = true;
  ask_device([&](void* native) { is_idle = device_.is_idle(native); });
  return is_idle;
}

void DeviceStream::wait() {
  ask_device([&](void* native) {
    while (!device_.is_idle(native) && advance_mpi()) std::this_thread::yield();
    device_.synchronize(native);
  });
}

template <typename Question>
void DeviceStream::ask_device(Question ask) {
  bool is_capturing = false;
  try {
    if (const auto native = native_->get(); native && !(is_capturing = device_.is_capturing(*native))) ask(*native);
  } catch (const Error& error) {
    stager_->abort(error);
    const std::lock_guard lock(mutex_);
    for (const UsedGroup& used : fused_groups_) used.fused->fail(error);
    throw;
  }
  if (is_capturing)
    fail(TUTTI_ERROR_ARGUMENT, "A stream cannot be tested or waited for while it is captured. End the capture first.");

  std::shared_ptr<FusedGroup> failed;
  {
    const std::lock_guard lock(mutex_);
    for (UsedGroup& used : fused_groups_) {
      const uint64_t abandoned = used.fused->abandoned();
      if (abandoned > used.abandoned && !failed) failed = used.fused;
      used.abandoned = std::max(used.abandoned, abandoned);
    }
  }
  stager_->throw_failure();
  if (failed) failed->throw_cause();
}

}  // namespace tutti
