// Runs the calls of a plugin that may wait for other ranks, on threads of their own. NCCL has no way to interrupt
// them, so one may outlive the endpoint, and must own all that it uses. Any thread may start one.
#pragma once

#include <tutti/net.h>

#include <atomic>
#include <functional>
#include <memory>

namespace tutti::nccl {

class BackgroundCalls {
 public:
  // Set with release order once a thread has run its tasks, and has destroyed them and what it owned.
  using Done = std::shared_ptr<const std::atomic<bool>>;

  // One thread for several tasks. It has an identity that no earlier one had, as far as a plugin can remember.
  class Thread {
   public:
    explicit Thread(BackgroundCalls& calls);
    ~Thread() { end(nullptr); }
    Thread(const Thread&) = delete;

    // The task does not throw. The one before it must have started.
    void run(std::function<void()> task);
    // After its tasks the thread lets go of `owned`, and ends. It needs no memory, and only the first call counts.
    Done end(std::shared_ptr<void> owned) noexcept;

   private:
    struct Inbox;
    std::shared_ptr<Inbox> inbox_;
  };

  explicit BackgroundCalls(const tutti_net_host_t& host);
  // Waits up to a second for those that still run.
  ~BackgroundCalls();
  BackgroundCalls(const BackgroundCalls&) = delete;

  // One task on a thread of its own.
  Done start(std::function<void()> task);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace tutti::nccl
