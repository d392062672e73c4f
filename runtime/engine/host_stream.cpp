#include <condition_variable>
#include <list>
#include <mutex>

#include "engine/batch.h"
#include "engine/collective.h"
#include "engine/stream.h"
#include "support/float_mode.h"
#include "support/interrupt.h"
#include "support/mpi_progress.h"
#include "support/thread.h"
#include "topology/home.h"

namespace tutti {
namespace {

class HostStream final : public Stream {
 public:
  HostStream() : worker_(start_thread("tutti-stream", [this] { work(); })) {}

  ~HostStream() override {
    {
      std::unique_lock lock(mutex_);
      while (!job_ended_.wait_for(lock, 20ms, [&] { return jobs_.empty(); })) {
        lock.unlock();
        advance_mpi();
        lock.lock();
      }
      is_closing_ = true;
    }
    has_work_.notify_one();
    worker_.join();
  }

  // A job is built before its turn is taken, so that nothing can throw in between.
  void enqueue(Communicator& communicator, GroupHold hold, Call call, Sequencer::Entry& entry) override {
    std::list<Job> job;
    job.emplace_back(&communicator, std::move(hold)).call = std::move(call);
    const std::lock_guard in_order(order_mutex_);
    job.front().ticket = entry.take_ticket();
    std::unique_lock lock(mutex_);
    append(job, lock);
  }

  void enqueue(Communicator& communicator, GroupHold hold, std::span<const tutti_transfer_t> batch) override {
    std::list<Job> job;
    job.emplace_back(&communicator, std::move(hold)).transfers.resize(batch.size());
    const std::lock_guard in_order(order_mutex_);
    issue_batch(communicator, batch, job.front().transfers);
    std::unique_lock lock(mutex_);
    append(job, lock);
  }

  void notify(const std::function<void(std::exception_ptr)>& ended) override {
    std::list<Job> job;
    job.emplace_back(nullptr, nullptr).ended = ended;
    std::unique_lock lock(mutex_);
    append(job, lock);
  }

  bool test() override {
    const std::lock_guard lock(mutex_);
    throw_failure();
    return jobs_.empty();
  }

  void wait() override {
    std::unique_lock lock(mutex_);
    const uint64_t awaited = ended_count_ + jobs_.size();
    while (ended_count_ < awaited) {
      // The note lives in the job, whose hold keeps the rank's state alive.
      Job& running = jobs_.front();
      if (!running.awaited && running.communicator != nullptr)
        running.awaited.emplace(running.communicator->services().health.stream_waiters);
      if (job_ended_.wait_for(lock, 20ms) == std::cv_status::no_timeout) continue;
      check_interrupt(lock);
    }
    throw_failure();
  }

 private:
  struct Job {
    Job(Communicator* group, GroupHold group_hold) : communicator(group), hold(std::move(group_hold)) {}
    Communicator* communicator;  // Null where the job only notifies.
    GroupHold hold;
    std::optional<Call> call;
    Ticket ticket;
    std::vector<Transfer> transfers;
    std::optional<Health::Counted> awaited;
    std::function<void(std::exception_ptr)> ended;
  };

  void append(std::list<Job>& job, std::unique_lock<std::mutex>& lock) {
    jobs_.splice(jobs_.end(), job);
    lock.unlock();
    has_work_.notify_one();
  }

  void check_interrupt(std::unique_lock<std::mutex>& lock) {
    lock.unlock();
    try {
      tutti::check_interrupt();
    } catch (const Error&) {
      lock.lock();
      if (!jobs_.empty()) jobs_.front().awaited.reset();
      throw;
    }
    lock.lock();
  }

  void throw_failure() {
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  static void run(Job& job) {
    // A callback may have left another mode.
    const DefaultFloatMode float_mode;
    const Health::Counted busy(job.communicator->services().health.busy_streams);
    if (job.call) return run_collective(*job.communicator, *job.call, job.ticket, Runner::helper);
    run_batch(*job.communicator, job.transfers, Runner::helper);
  }

  void work() {
    std::unique_lock lock(mutex_);
    for (;;) {
      has_work_.wait(lock, [&] { return !jobs_.empty() || is_closing_; });
      if (jobs_.empty()) return;
      Job& job = jobs_.front();
      const std::exception_ptr earlier = job.ended ? std::exchange(failure_, nullptr) : nullptr;
      lock.unlock();
      std::exception_ptr failure;
      try {
        job.ended ? job.ended(earlier) : run(job);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      if (!failure_) failure_ = std::move(failure);
      jobs_.pop_front();
      ++ended_count_;
      job_ended_.notify_all();
    }
  }

  // Taking a place may wait for earlier calls, so the worker must not need this lock.
  std::mutex order_mutex_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable job_ended_;
  std::list<Job> jobs_;  // The first is running.
  uint64_t ended_count_ = 0;
  std::exception_ptr failure_;
  bool is_closing_ = false;
  std::jthread worker_;
};

}  // namespace

std::unique_ptr<Stream> make_host_stream() {
  const topology::AtHome at_home;
  return std::make_unique<HostStream>();
}

}  // namespace tutti
