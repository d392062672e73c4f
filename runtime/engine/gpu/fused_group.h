// The fused calls of a group whose GPUs map each other. See gpu/fused.h. Any thread may call.
//
// They run without the host, so they take no turns, and messages number them apart from the group's other calls.
// Streams hold the fused group past its group's end, to report what became of its kernels.
#pragma once

#include <deque>
#include <mutex>

#include "device/fused_memory.h"
#include "engine/communicator.h"
#include "engine/gpu/arguments.h"

namespace tutti {

class FusedGroup final : public FusedLane {
 public:
  FusedGroup(Communicator& communicator, device::Device device, std::shared_ptr<device::FusedMemory> memory,
             uint32_t blocks);

  void launch(const Call& call, const CallBuffers& buffers, Sequencer::Entry& entry, bool knows_position, void* native);
  void capture(const Call& call, const CallBuffers& buffers, void* native);

  Completed completed() const override;
  void show_refusals() override;

  // Of calls outside graphs.
  uint64_t launched_calls() const { return launched_calls_; }
  bool has_work_left() const;

  void release_buffers_of_ended_calls();

  // Ends every kernel and stream that waits, from here on.
  void abort(const Error& cause) noexcept;
  // Fails the group, if it is still there.
  void fail(const Error& cause);
  // Completes the calls outside graphs, unless the group fails. Its watch must still run.
  void finish() const;
  // The group is about to go.
  void close();

  // Grows whenever a kernel ends without its result. throw_cause() then says why.
  uint64_t abandoned() const;
  [[noreturn]] void throw_cause() const;
  // Neither its group nor any graph is left.
  bool is_over() const { return tally_->is_final(); }

  // Until close().
  kernels::gpu::StatusPage& status() const { return *status_; }

 private:
  // All but what orders calls. Gives the number of blocks.
  uint32_t describe(const Call& call, const CallBuffers& buffers, bool is_captured,
                    kernels::gpu::FusedCall& fused_call) const;
  void add_views(const Call& call, const CallBuffers& buffers, bool is_captured,
                 kernels::gpu::FusedCall& fused_call) const;
  bool find_views(const device::SharedBuffer& buffer, const void* data, Duration patience, uint64_t* views) const;

  Communicator* communicator_;  // Null once closed.
  const device::Device device_;
  const uint32_t blocks_;
  kernels::gpu::StatusPage* const status_;

  // A launch may block until earlier kernels end, so the watch must not need this lock.
  std::mutex launch_mutex_;
  void* last_native_ = nullptr;
  std::atomic<uint64_t> launched_calls_{0};
  std::atomic<uint64_t> launched_blocks_{0};

  // Showing refusals may block like a launch.
  std::mutex capture_mutex_;
  uint64_t captured_calls_ = 0;
  uint64_t shown_refusals_ = 0;

  mutable std::mutex mutex_;
  std::shared_ptr<device::FusedMemory> memory_;
  const std::shared_ptr<const device::FusedMemory::Tally> tally_;
  bool is_cut_short_ = false;  // It was closed before all its kernels had run.
  // Peers read these until the call whose blocks end at the number has ended.
  std::deque<std::pair<uint64_t, CallBuffers>> buffers_in_use_;
  std::optional<Error> cause_;
  const Error late_replay_ = error_for_late_replay();  // Made in advance, since closing cannot fail.
};

}  // namespace tutti
