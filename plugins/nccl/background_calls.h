// Runs the calls of a plugin that may wait for other ranks, each on a thread of its own. NCCL has no way to interrupt
// them, so one may outlive the endpoint, and must own all that it uses. Any thread may start one.
#pragma once

#include <tutti/net.h>

#include <atomic>
#include <functional>
#include <memory>

namespace tutti::nccl {

class BackgroundCalls {
 public:
  // Set with release order once the task has run and has been destroyed.
  using Done = std::shared_ptr<const std::atomic<bool>>;

  explicit BackgroundCalls(const tutti_net_host_t& host);
  // Waits up to a second for those that still run.
  ~BackgroundCalls();
  BackgroundCalls(const BackgroundCalls&) = delete;

  // The task does not throw.
  Done start(std::function<void()> task);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace tutti::nccl
