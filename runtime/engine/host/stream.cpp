#include "engine/stream.h"

#include <list>

#include "engine/callback_threads.h"
#include "engine/host/collective.h"
#include "engine/p2p/transfer_call.h"
#include "support/float_mode.h"
#include "support/interrupt.h"
#include "support/mpi_progress.h"

namespace tutti {
namespace {

// A call up to this size begins on the thread that makes it, which takes less time than waking another.
constexpr size_t most_bytes_begun_at_once = 16 << 10;

// The jobs of a host stream. Whichever thread has claimed the first advances it: one that waits for the stream or tests
// it, the progress thread of the job's rank, or a callback thread.
class JobQueue final : public ProgressThread::Task,
                       public CallbackThreads::Callback,
                       public std::enable_shared_from_this<JobQueue> {
 public:
  struct Job {
    Communicator* communicator = nullptr;  // Null where the job only notifies.
    GroupHold hold;
    std::optional<Call> call;
    Ticket ticket;
    Request* batch = nullptr;
    std::function<void(std::exception_ptr)> ended;
  };

  explicit JobQueue(CallbackThreads& callbacks) : callbacks_(callbacks) {}

  // `fill` gives the job its place in its group's order, and nothing throws after that.
  template <typename Fill>
  void append(bool is_short, Fill fill) {
    std::unique_lock lock(mutex_);
    if (spare_.empty()) spare_.emplace_back();
    fill(spare_.front());
    jobs_.splice(jobs_.end(), spare_, spare_.begin());
    was_visited_ |= jobs_.size() == 1;
    is_urgent_ |= !is_short;
    if (is_short && jobs_.size() == 1) return advance_here(lock);
    hand_on(true);
  }

  bool test() {
    std::unique_lock lock(mutex_);
    if (!jobs_.empty() && !is_claimed_) advance_here(lock);
    throw_failure();
    return jobs_.empty();
  }

  void wait(Runner runner) {
    std::unique_lock lock(mutex_);
    for (const uint64_t awaited = ended_count_ + jobs_.size(); ended_count_ < awaited;) {
      is_claimed_ ? await_release(lock, runner) : finish_here(lock, runner);
    }
    if (runner == Runner::stream_waiter) throw_failure();
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  void throw_failure() {
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  // For a first job that is a call. It gives up the lock.
  Operation& claim(Lock& lock, bool may_run_user_code) {
    is_claimed_ = true;
    Job& job = jobs_.front();
    if (!busy_) {
      busy_.emplace(job.communicator->monitor().health.busy_streams);
      if (job.call) collective_.emplace(job.communicator->workspace(), *job.call, job.ticket);
      if (!job.call) transfers_.emplace(job.communicator->mailbox(), job.batch, TransferCall::Kind::batch);
    }
    lock.unlock();
    if (!job.call) return *transfers_;
    collective_->may_step = may_run_user_code || !job.call->reduction.is_users();
    collective_->wants_step = false;
    collective_->has_a_core = collective_->monitor().progress.pace.helper_may_spin;
    return *collective_;
  }

  void release(Lock& lock, bool has_ended, bool wakes) noexcept {
    lock.lock();
    if (has_ended) end_job();
    is_claimed_ = false;
    if (waiters_ > 0) released_.notify_all();
    hand_on(wakes);
  }

  void end_job() noexcept {
    Job& job = jobs_.front();
    try {
      if (collective_ ? !collective_->is_complete() : transfers_ && !transfers_->is_complete())
        job.communicator->group().throw_cause();
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
    collective_.reset();
    transfers_.reset();
    busy_.reset();
    job.communicator = nullptr;
    job.call.reset();
    job.ended = nullptr;
    job.hold.reset();
    spare_.splice(spare_.begin(), jobs_, jobs_.begin());
    ++ended_count_;
    if (jobs_.empty()) is_urgent_ = false;
  }

  // Sees to it that some thread will come for the first job.
  void hand_on(bool wakes) noexcept {
    if (jobs_.empty() || is_claimed_) return;
    Communicator* communicator = jobs_.front().communicator;
    if (communicator == nullptr) {
      is_claimed_ = true;
      return callbacks_.post(*this);
    }
    ProgressThread& thread = communicator->monitor().progress;
    try {
      if (listed_on_ != &thread) thread.add(shared_from_this());
      listed_on_ = &thread;
      if (wakes && is_urgent_ && waiters_ == 0) thread.wake();
    } catch (...) {
      // The calls of a group that has failed end at once.
      communicator->fail(current_error());
      Lock lock(mutex_, std::adopt_lock);
      advance_here(lock);
      lock.release();
    }
  }

  // The caller does not expect to wait, and may hold a lock that its operator takes.
  void advance_here(Lock& lock) {
    Operation& operation = claim(lock, false);
    Progress progress = operation.advance();
    for (int step = 0; step < 4 && progress == Progress::some; ++step) {
      operation.note_progress();
      progress = operation.advance();
    }
    if (progress == Progress::some) operation.note_progress();
    release(lock, progress == Progress::done, progress == Progress::done);
  }

  void finish_here(Lock& lock, Runner runner) {
    Operation& operation = claim(lock, true);
    try {
      const Health::Counted waiter(operation.monitor().health.stream_waiters);
      collective_ ? finish(*collective_, runner) : finish(*transfers_, runner);
    } catch (...) {
      release(lock, false, true);
      throw;
    }
    release(lock, true, true);
  }

  void await_release(Lock& lock, Runner runner) {
    ++waiters_;
    const bool is_late = released_.wait_for(lock, check_interval_of_waits) == std::cv_status::timeout;
    --waiters_;
    if (!is_late || !is_claimed_) return;
    lock.unlock();
    runner == Runner::stream_waiter ? check_interrupt() : void(advance_mpi());
    lock.lock();
  }

  State serve(ProgressThread& thread) noexcept override {
    Lock lock(mutex_);
    if (listed_on_ != &thread) return State::empty;
    const bool was_visited = std::exchange(was_visited_, false);
    if (jobs_.empty() || jobs_.front().communicator == nullptr) {
      if (!was_visited) listed_on_ = nullptr;
      return was_visited ? State::attended : State::empty;
    }
    if (is_claimed_ || waiters_ > 0 || (was_visited && !is_urgent_ && !thread.is_hurried())) return State::attended;
    Operation& operation = claim(lock, false);
    const Progress progress = operation.advance();
    if (progress == Progress::some) operation.note_progress();
    if (progress == Progress::none) operation.note_idleness(Runner::progress);
    if (collective_ && collective_->wants_step) {
      callbacks_.post(*this);
      return State::attended;
    }
    release(lock, progress == Progress::done, false);
    return progress == Progress::none ? State::waiting : State::moved;
  }

  void prepare_to_sleep(ProgressThread& thread, WakeSources& sources) override {
    const std::lock_guard lock(mutex_);
    if (is_claimed_ || !busy_ || listed_on_ != &thread) {
      sources.polling = true;
    } else {
      collective_ ? collective_->prepare_to_sleep(sources) : transfers_->prepare_to_sleep(sources);
    }
  }

  // The first job has been claimed for it.
  void call_back() noexcept override {
    const std::shared_ptr<JobQueue> self = shared_from_this();
    Lock lock(mutex_);
    Job& job = jobs_.front();
    if (job.communicator != nullptr) {
      const DefaultFloatMode float_mode;
      is_urgent_ = true;
      const Progress progress = claim(lock, true).advance();
      return release(lock, progress == Progress::done, true);
    }
    const std::exception_ptr earlier = std::exchange(failure_, nullptr);
    lock.unlock();
    job.ended(earlier);
    release(lock, true, true);
  }

  CallbackThreads& callbacks_;

  std::mutex mutex_;
  std::condition_variable released_;
  std::list<Job> jobs_;
  std::list<Job> spare_;
  uint64_t ended_count_ = 0;
  std::exception_ptr failure_;
  int waiters_ = 0;  // For a claim to end.
  bool is_claimed_ = false;
  bool is_urgent_ = false;    // The program is not expected back for its jobs.
  bool was_visited_ = false;  // It got a first job since the progress thread last looked.
  const ProgressThread* listed_on_ = nullptr;

  // The first job, once it has begun.
  std::optional<Health::Counted> busy_;
  std::optional<TransferCall> transfers_;
  std::optional<HostCollective> collective_;
};

class HostStream final : public Stream {
 public:
  ~HostStream() override { queue_->wait(Runner::caller); }

  void enqueue(Communicator& communicator, GroupHold hold, Call call, Sequencer::Entry& entry) override {
    communicator.monitor().progress.start();
    if (call.reduction.is_users()) callbacks_->start();
    const bool is_short =
        !call.reduction.is_users() && call.longest_count() * type_bytes(call.type) <= most_bytes_begun_at_once;
    queue_->append(is_short, [&](JobQueue::Job& job) {
      job.communicator = &communicator;
      job.hold = std::move(hold);
      job.call.emplace(std::move(call));
      job.ticket = entry.take_ticket();
    });
  }

  void enqueue(Communicator& communicator, GroupHold hold, std::span<const tutti_transfer_t> batch) override {
    communicator.monitor().progress.start();
    size_t bytes = 0;
    for (const tutti_transfer_t& transfer : batch) bytes += transfer.count * type_bytes(transfer.type);
    queue_->append(bytes <= most_bytes_begun_at_once, [&](JobQueue::Job& job) {
      job.batch = &communicator.mailbox().hold(batch);
      job.communicator = &communicator;
      job.hold = std::move(hold);
    });
  }

  void notify(const std::function<void(std::exception_ptr)>& ended) override {
    callbacks_->start();
    queue_->append(false, [&](JobQueue::Job& job) { job.ended = ended; });
  }

  bool test() override { return queue_->test(); }
  void wait() override { queue_->wait(Runner::stream_waiter); }

 private:
  const std::shared_ptr<CallbackThreads> callbacks_ = CallbackThreads::share();
  const std::shared_ptr<JobQueue> queue_ = std::make_shared<JobQueue>(*callbacks_);
};

}  // namespace

std::unique_ptr<Stream> make_host_stream() { return std::make_unique<HostStream>(); }

}  // namespace tutti
