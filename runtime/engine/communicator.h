// Owns the engine's parts for one group. Any thread may call. It must be idle when it is destroyed.
//
// The parts are the sequencer, links, plans, mailbox and monitor. Those that run host calls are given each other, and
// never the whole communicator.
#pragma once

#include "engine/p2p/mailbox.h"
#include "engine/services.h"
#include "engine/turn.h"

namespace tutti {

class GpuGroup;
namespace device {
class Device;
}

class Communicator {
 public:
  Communicator(Services& services, Membership membership);
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  Services& services() const { return services_; }
  const GroupState& group() const { return group_; }
  Monitor& monitor() { return monitor_; }
  const Monitor& monitor() const { return monitor_; }
  Sequencer& sequencer() { return sequencer_; }
  Links& links() { return links_; }
  Workspace& workspace() { return workspace_; }
  Mailbox& mailbox() { return *mailbox_; }
  // For the program's threads. No graph's replay begins afterwards, in place of a call that was not made.
  void fail(const Error& cause);
  void abort(const Error& cause);
  void leave(const Error& cause, const std::string& farewell);

  // Made by the first GPU call.
  GpuGroup& on_gpu(const device::Device& device);
  void note_gpu_transfers(std::vector<TransferCounts> counts) { group_.note_gpu_transfers(std::move(counts)); }
  // Comes before a refusal. It needs no memory.
  void await_replays() noexcept;
  // For a group that has failed. Waits until its calls have ended, as far as they do.
  void await_end_of_calls();
  // Those outside graphs, unless the group fails.
  void finish_gpu_calls();
  // For a rank that is about to leave. The group fails if the peers made other calls.
  void confirm_last_calls(Duration patience);

 private:
  Services& services_;
  GroupState group_;
  Monitor monitor_;
  Sequencer sequencer_;
  Links links_;
  Workspace workspace_;
  std::shared_ptr<Mailbox> mailbox_;

  std::once_flag has_gpu_;
  std::unique_ptr<GpuGroup> gpu_;
  std::atomic<bool> is_on_gpu_{false};
};

}  // namespace tutti
