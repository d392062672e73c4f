// Launches a group's kernels, holds what they use until they have ended, and knows what became of them. Any thread may
// call. Streams hold it past its group's end, to report failures.
//
// Events order a group's collectives, since only the GPU runtime sees in which order graphs are launched. Batches are
// not ordered: see gpu/batch_walk.h.
#pragma once

#include <list>

#include "engine/gpu/arguments.h"
#include "engine/gpu/proxy/group_proxy.h"

namespace tutti {

// A kernel with its argument, and the memory that it uses beside its group's.
struct Launch {
  kernels::gpu::Argument argument;
  uint32_t blocks = 1;
  std::vector<std::shared_ptr<const void>> held;
};

// Where a call goes.
struct Target {
  void* native;
  bool is_captured;
};

class KernelLauncher final : public GpuLane {
 public:
  KernelLauncher(Communicator& communicator, std::shared_ptr<GroupMemory> memory, std::shared_ptr<GroupProxy> proxy);

  // `order` lies in the launch's argument, and is filled in here.
  void launch_collective(Launch& launch, kernels::gpu::CollectiveOrder& order, Sequencer::Entry& entry, Target target);
  // For a group of one. Its kernel waits for nothing, and uses none of the group's memory.
  void launch_alone(Launch& launch, Sequencer::Entry& entry, Target target);
  // The receipt lies in memory that the launch holds.
  void launch_batch(Launch& launch, kernels::gpu::Receipt& receipt, Target target);

  Completed completed() const override;
  void show_refusals() override;

  // Of calls outside graphs.
  uint64_t launched_collectives() const { return launched_collectives_; }
  bool has_collectives_left() const;
  // Lets go of what ended calls held. Whether any is left.
  bool reap();
  // Grows whenever a call outside graphs ends.
  uint64_t ended_calls() const;
  bool has_had_graphs() const { return has_had_graphs_; }  // With collectives.
  bool has_captured() const { return has_captured_; }

  // Fails the group, if it is still there.
  void fail(const Error& cause);
  // The group has failed. Ends every kernel that waits, from here on.
  void abort() noexcept;
  // Completes the calls outside graphs, unless the group fails. Its watch must still run.
  void finish();
  // The group is about to go.
  void close() noexcept;

  // Changes whenever a kernel ends without its result. throw_cause() then says why.
  uint64_t abandonment() const;
  [[noreturn]] void throw_cause() const;
  // Neither its group nor any graph is left.
  bool is_over() const { return tally_->is_final(); }

 private:
  using Held = std::vector<std::shared_ptr<const void>>;
  struct Batch {
    kernels::gpu::Receipt* receipt;
    Held held;
  };

  // What the calls outside graphs use, until they have ended.
  struct Running {
    std::shared_ptr<GroupMemory> memory;
    std::list<std::pair<uint64_t, Held>> collectives;  // With their direct numbers.
    std::list<Batch> batches;

    // Gives the number of batches that it let go.
    size_t drop_ended();
  };

  void capture(Launch& launch, void* native, device::Order* order);
  void leave_to_late_kernels();

  Communicator* communicator_;  // Null once closed.
  const device::Device device_;
  kernels::gpu::StatusPage& status_;
  const std::shared_ptr<const GroupMemory::Tally> tally_;

  // A launch may block until earlier kernels end, so the watch must not need this lock.
  std::mutex launch_mutex_;
  std::atomic<uint64_t> launched_collectives_{0};
  uint64_t captured_collectives_ = 0;

  // Showing refusals may block like a launch.
  std::mutex refusals_mutex_;
  std::atomic<bool> has_had_graphs_{false};
  uint64_t shown_refusals_ = 0;

  std::atomic<bool> has_captured_{false};
  std::atomic<bool> has_late_kernels_{false};  // They did not leave in time after an abort.

  mutable std::mutex mutex_;
  std::unique_ptr<Running> running_;  // Null once closed.
  std::shared_ptr<GroupProxy> proxy_;
  const std::shared_ptr<void> graphs_ = std::make_shared<bool>();  // Each graph holds it.
  uint64_t ended_batches_ = 0;
  bool is_aborted_ = false;
  bool is_cut_short_ = false;  // It was closed before all its kernels had run.
  // Made in advance, since closing cannot fail.
  Error cause_ = error_for_late_replay();
};

}  // namespace tutti
