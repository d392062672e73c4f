// The staged calls of one stream. A call launches its kernel and returns. When that kernel announces itself, the
// progress thread runs the call's plan: it posts stages to the kernel and moves slices over links.
// Any thread may call.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "engine/gpu/job.h"

namespace tutti {

// Its stream and the graphs of its captured calls hold it, so a replay works for as long as its group lives.
class Stager : public std::enable_shared_from_this<Stager> {
 public:
  explicit Stager(const device::Device& device);
  ~Stager();
  Stager(const Stager&) = delete;
  Stager& operator=(const Stager&) = delete;

  // A batch has no entry.
  void submit(Communicator& communicator, GroupHold hold, DeviceJob::Work work, void* native, Sequencer::Entry* entry);
  void capture(Communicator& communicator, GroupFinder finder, DeviceJob::Work work, void* native);

  // Completes the calls outside graphs.
  void finish();

  // The GPU has failed.
  void abort(const Error& cause);
  // Throws the first failure among the calls that have ended since the last one was thrown. A kernel ends only after
  // its call's failure is recorded.
  void throw_failure();

 private:
  using Arrival = device::StageQueue::Arrival;
  struct Pending {
    uint32_t number;
    DeviceJob job;
    bool is_reported = false;  // Its launch failed, which its caller was told.
  };

  uint32_t launches_for(const Communicator& communicator, const DeviceJob::Work& work) const;
  std::list<Pending>::iterator find_pending(uint32_t number);
  std::shared_ptr<DeviceJob> find_captured(uint32_t number);
  void abort_calls(const std::function<Error(const Membership&)>& cause_for);
  void record(std::exception_ptr failure);

  // The stream's thread. It holds the lock except while it runs a job or rests.
  void serve();
  void take_next_step(device::Backoff& backoff, std::unique_lock<std::mutex>& lock);
  std::optional<Arrival> next_kernel();
  bool is_early(uint32_t number);
  static bool is_hopeless(Communicator& communicator, Duration waited);
  void serve_kernel(Arrival arrival, std::unique_lock<std::mutex>& lock);
  // Whether the call completed.
  bool run_pending(std::list<Pending>::iterator call, std::unique_lock<std::mutex>& lock);
  void rest(device::Backoff& backoff, std::unique_lock<std::mutex>& lock);

  const device::Device device_;
  const std::shared_ptr<device::StageQueue> stages_;

  // A launch may block until earlier kernels end, so the stream's thread must not need this lock.
  std::mutex launch_mutex_;

  std::mutex mutex_;
  std::condition_variable has_news_;
  std::list<Pending> pending_;
  std::vector<std::weak_ptr<DeviceJob>> captured_;  // Their graphs hold them.
  std::vector<Arrival> arrived_;                    // Kernels that wait to be served.
  uint32_t last_number_ = 0;
  size_t awaited_kernels_ = 0;
  std::exception_ptr failure_;
  bool is_closing_ = false;
  std::jthread progress_;
};

}  // namespace tutti
