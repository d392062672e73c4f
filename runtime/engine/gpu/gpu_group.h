// A group's side on the GPU. It runs each call as one launch. Any thread may call.
#pragma once

#include "engine/gpu/batch_calls.h"
#include "engine/gpu/fused_calls.h"
#include "engine/gpu/native_stream.h"
#include "engine/gpu/plan_calls.h"
#include "engine/gpu/watch.h"

namespace tutti {

class GpuGroup {
 public:
  // Calls the GPU runtime, and waits for no other member.
  GpuGroup(Communicator& communicator, const device::Device& device);
  // Completes the calls outside graphs.
  ~GpuGroup();
  GpuGroup(const GpuGroup&) = delete;
  GpuGroup& operator=(const GpuGroup&) = delete;

  // Comes before any collective, and the first time waits for all members.
  void set_up();
  void enqueue(const Call& call, const CallBuffers& buffers, Sequencer::Entry& entry, Target target);
  void enqueue(std::span<const tutti_transfer_t> batch, const CallBuffers& buffers, Target target);
  const std::shared_ptr<KernelLauncher>& launcher() const { return launcher_; }

  void confirm_last_call(Duration patience) { watch_->confirm_last_call(patience); }

  // The group has failed.
  void close_to_replays() const { device::publish(memory_->status().is_closed, 1); }

  // Of a collective.
  void note_capture(const std::shared_ptr<NativeStream>& stream);
  // A replay that starts after a refusal counts as made after it, so a refusal first waits for the streams that have
  // captured. Where it cannot, the group fails.
  void await_replays() noexcept;

 private:
  Communicator& communicator_;
  const std::shared_ptr<GroupMemory> memory_;
  const std::shared_ptr<GroupProxy> proxy_;
  const std::shared_ptr<PeerRoutes> routes_;
  const std::shared_ptr<KernelLauncher> launcher_;
  BatchCalls batches_;
  std::optional<GpuWatch> watch_;

  std::mutex set_up_mutex_;
  std::optional<PlanCalls> plans_;
  std::optional<FusedCalls> fused_;

  std::mutex captures_mutex_;
  std::vector<std::weak_ptr<NativeStream>> capturing_streams_;
};

}  // namespace tutti
