#include "engine/gpu/stream.h"

#include <algorithm>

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
  GpuGroup& group = communicator.on_gpu(device_);
  if (communicator.group().size() > 1) group.set_up();
}

void DeviceStream::enqueue(Communicator& communicator, GroupHold /*hold*/, Call call, Sequencer::Entry& entry) {
  const Target target = target_of_a_call();
  const CallBuffers buffers = check_for_device(device_, communicator, call, target.is_captured);
  GpuGroup& group = communicator.on_gpu(device_);
  if (communicator.group().size() == 1) return group.enqueue(call, buffers, entry, target);
  group.set_up();
  if (target.is_captured) group.note_capture(native_);
  use(group.launcher(), target, [&] { group.enqueue(call, buffers, entry, target); });
}

void DeviceStream::enqueue(Communicator& communicator, GroupHold /*hold*/, std::span<const tutti_transfer_t> batch) {
  const Target target = target_of_a_call();
  const CallBuffers buffers = check_for_device(device_, communicator, batch, target.is_captured);
  GpuGroup& group = communicator.on_gpu(device_);
  use(group.launcher(), target, [&] { group.enqueue(batch, buffers, target); });
}

// Empty kernels in one Order chain the streams together, in graphs too.
void DeviceStream::join(std::span<void* const> others) {
  const Target target = target_of_a_call();
  for (void* other : others) {
    if (other == TUTTI_NO_NATIVE_STREAM || device_.is_capturing(other) != target.is_captured)
      fail(TUTTI_ERROR_ARGUMENT, "The streams cannot be joined: one is missing, or only some are being captured.");
    // Each graph would run its part of the chain alone.
    if (target.is_captured && device_.capture_id(other) != device_.capture_id(target.native))
      fail(TUTTI_ERROR_ARGUMENT, "The streams cannot be joined: they are captured into different graphs. Use one.");
  }
  const std::lock_guard lock(join_mutex_);
  if (!joins_) joins_ = device_.create_order();
  if (target.is_captured) device_.keep_with_graph(target.native, joins_);
  const kernels::gpu::Argument nothing{.kernel = kernels::gpu::Kernel::local, .work = {}};
  for (void* other : others) device_.launch(other, 1, nothing, joins_.get());
  device_.launch(target.native, 1, nothing, joins_.get());
  for (void* other : others) device_.launch(other, 1, nothing, joins_.get());
}

template <typename Enqueue>
void DeviceStream::use(const std::shared_ptr<KernelLauncher>& launcher, Target target, Enqueue enqueue) {
  std::unique_lock lock(mutex_);
  auto used = std::find_if(groups_.begin(), groups_.end(), [&](const auto& one) { return one.launcher == launcher; });
  if (used == groups_.end()) {
    groups_.remove_if([](const UsedGroup& one) { return one.launcher->is_over() && !one.has_news(); });
    used = groups_.insert(groups_.end(), {launcher});
  }
  lock.unlock();
  enqueue();
  lock.lock();
  ++calls_;
  used->is_spread = used->is_spread || (used->busy_native && used->busy_native != target.native);
  used->busy_native = target.native;
}

// A kernel does not say on which stream it failed, and a graph may be replayed on any.
bool DeviceStream::UsedGroup::has_news() const {
  return (busy_native || launcher->has_captured()) && launcher->abandonment() != abandonment;
}

bool DeviceStream::test() {
  return ask_device([&](void* native) { return device_.is_idle(native); });
}

void DeviceStream::wait() {
  ask_device([&](void* native) {
    while (!device_.is_idle(native) && advance_mpi()) std::this_thread::yield();
    device_.synchronize(native);
    return true;
  });
}

template <typename Question>
bool DeviceStream::ask_device(Question is_idle_on) {
  const uint64_t calls = calls_;
  const std::optional<void*> native = native_->get();
  bool is_capturing = false, is_idle = true;
  try {
    if (native && !(is_capturing = device_.is_capturing(*native))) is_idle = is_idle_on(*native);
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
      const bool has_news = used.has_news();
      if (has_news) used.abandonment = used.launcher->abandonment();
      if (has_news && !failed) failed = used.launcher;
      if (is_idle && calls == calls_ && (has_news || (used.busy_native == native && !used.is_spread))) {
        used.busy_native.reset();
        used.is_spread = false;
      }
    }
  }
  if (failed) failed->throw_cause();
  return is_idle;
}

}  // namespace tutti
