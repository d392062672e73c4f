#include "engine/gpu/stream.h"

#include <algorithm>

#include "engine/gpu/fused_call.h"
#include "engine/gpu/gpu_group.h"
#include "engine/gpu/rank_gpu.h"
#include "support/mpi_progress.h"

namespace tutti {

std::unique_ptr<Stream> DeviceStream::wrap(const device::Device& device, void* native) {
  device.load_kernels();
  return std::unique_ptr<Stream>(new DeviceStream(device, native));
}

Target DeviceStream::target_of_a_call() const {
  const std::optional<void*> native = native_->get();
  if (!native) fail(TUTTI_ERROR_ARGUMENT, "the wrapper has no native stream. Call tutti_stream_set_native.");
  return {*native, device_.is_capturing(*native)};
}

void DeviceStream::prepare(Communicator& communicator) {
  communicator.services().gpu.bind(device_);
  if (communicator.group().size() > 1) communicator.on_gpu(device_).set_up();
}

void DeviceStream::enqueue(Communicator& communicator, GroupHold /*hold*/, Call call, Sequencer::Entry& entry) {
  const Target target = target_of_a_call();
  const CallBuffers buffers = check_for_device(device_, communicator, call, target.is_captured);
  if (communicator.group().size() == 1) return run_alone(call, target, entry);
  GpuGroup& group = communicator.on_gpu(device_);
  group.set_up();
  if (target.is_captured) group.note_capture(native_);
  note_use_of(group.launcher());
  group.enqueue(call, buffers, entry, target);
}

void DeviceStream::run_alone(const Call& call, Target target, Sequencer::Entry& entry) {
  const kernels::gpu::Argument argument{.kernel = kernels::gpu::Kernel::local, .work = describe_lone_call(call)};
  if (argument.work.count != 0)
    device_.launch(target.native, blocks_for(argument.work, device_.gpu().multiprocessors), argument);
  if (target.is_captured) return entry.end_as_capture();
  entry.place_on_gpu();
}

void DeviceStream::enqueue(Communicator& communicator, GroupHold /*hold*/, std::span<const tutti_transfer_t> batch) {
  const Target target = target_of_a_call();
  const CallBuffers buffers = check_for_device(device_, communicator, batch, target.is_captured);
  GpuGroup& group = communicator.on_gpu(device_);
  note_use_of(group.launcher());
  group.enqueue(batch, buffers, target);
}

void DeviceStream::note_use_of(const std::shared_ptr<KernelLauncher>& launcher) {
  const std::lock_guard lock(mutex_);
  if (std::any_of(groups_.begin(), groups_.end(), [&](const UsedGroup& used) { return used.launcher == launcher; }))
    return;
  std::erase_if(groups_, [](const UsedGroup& used) {
    return used.launcher->is_over() && used.launcher->abandonment() == used.abandonment;
  });
  groups_.push_back({launcher, 0});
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
    const std::lock_guard lock(mutex_);
    for (const UsedGroup& used : groups_) used.launcher->fail(error);
    throw;
  }
  if (is_capturing)
    fail(TUTTI_ERROR_ARGUMENT, "A stream cannot be tested or waited for while it is captured. End the capture first.");

  std::shared_ptr<KernelLauncher> failed;
  {
    const std::lock_guard lock(mutex_);
    for (UsedGroup& used : groups_) {
      const uint64_t abandonment = used.launcher->abandonment();
      if (std::exchange(used.abandonment, abandonment) != abandonment && !failed) failed = used.launcher;
    }
  }
  if (failed) failed->throw_cause();
}

}  // namespace tutti
