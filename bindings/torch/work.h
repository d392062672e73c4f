// What a call that goes on in the background returns. Any thread may use it.
#pragma once

#include <algorithm>
#include <chrono>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "buffers.h"
#include "host_stream.h"
#include "patience.h"
#include "recorder.h"

namespace tutti::pytorch {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;
using FuturePointer = c10::intrusive_ptr<c10::ivalue::Future>;

struct CallName {
  const char* text;
  c10d::OpType type;
};

inline FuturePointer make_future(std::vector<c10::Device> devices = {}) {
  return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(devices));
}

// One call of the backend.
struct Ticket {
  CallName name;
  uint64_t sequence;
  RecordId record;
};

// A call cannot be taken back, so only the group's failure frees its buffers.
[[noreturn]] inline void time_out(const Peers& peers, const char* call, Milliseconds timeout) {
  const std::string reason = c10::str("it reached its timeout of ", timeout.count(), " ms.");
  tutti_group_abort(peers.group, (peers.describe(call) + reason).c_str());
  std::rethrow_exception(
      backend_error(peers.describe(call) + reason + " Check that the other ranks make their calls."));
}

// A future's callbacks may make calls and wait, so they run on a stream that carries no calls. One that blocks takes a
// thread meanwhile, and holds up the later futures of its group's collectives, or of its transfers with the same peer.
inline thread_local bool is_in_callback = false;

// A call on host memory.
class HostWork : public c10d::Work {
 public:
  // `timeout` is that of a wait which gives none.
  HostWork(const Peers& peers, const Ticket& ticket, Tensors results, Milliseconds timeout = kNoTimeout)
      : Work(peers.rank, ticket.name.type, (std::string("tutti:") + ticket.name.text).c_str(), results),
        peers_(peers),
        ticket_(ticket),
        results_(std::move(results)),
        timeout_(timeout) {}

  // Exactly once. `callbacks` also lets go of the tensors, which can take the GIL.
  static void complete(c10::intrusive_ptr<HostWork> work, const std::exception_ptr& failure, HostStream& callbacks,
                       std::shared_ptr<void> held = nullptr) {
    work->conclude(failure);
    callbacks.then(
        nullptr, [work = std::move(work), held = std::move(held)](const std::exception_ptr&) { work->tell_future(); });
  }

  // For a call that ran on the caller's thread.
  void complete_now() { conclude(nullptr); }

  Tensors result() override { return results_; }
  uint64_t getSequencenumber() const override { return ticket_.sequence; }
  void abort() override { tutti_group_abort(peers_.group, "Work.abort was called."); }

  bool isCompleted() override {
    const std::lock_guard lock(mutex_);
    return completed_ && (!future_ || future_->completed());
  }

  bool wait(Milliseconds timeout) override {
    constexpr Milliseconds between_signal_checks(50);
    if (timeout <= kNoTimeout) timeout = timeout_;
    const Milliseconds lap = timeout > kNoTimeout ? std::min(timeout, between_signal_checks) : between_signal_checks;
    Patience patience(timeout);
    std::unique_lock lock(mutex_);
    while (!cv_.wait_for(lock, lap, [&] { return completed_; })) {
      lock.unlock();
      if (patience.has_run_out()) time_out(peers_, ticket_.name.text, timeout);
      serve_program();
      lock.lock();
    }
    const FuturePointer future = future_;
    lock.unlock();
    if (future && !is_in_callback) future->wait();
    if (exception_) std::rethrow_exception(exception_);
    synchronize();
    return true;
  }

  FuturePointer getFuture() override {
    std::unique_lock lock(mutex_);
    if (future_) return future_;
    future_ = make_future();
    if (!completed_) is_future_owed_ = true;
    lock.unlock();
    is_future_owed_ ? on_future_owed() : mark_future();
    return future_;
  }

 protected:
  virtual void on_future_owed() {}

  void conclude(const std::exception_ptr& failure) {
    Recorder::of_process().end(ticket_.record, !failure);
    finish(failure);
  }

  // These two come after `finish`, whose lock orders them after `getFuture`.
  bool is_future_owed() const { return is_future_owed_; }
  void tell_future() {
    const bool was_in_callback = std::exchange(is_in_callback, true);
    if (is_future_owed_) mark_future();
    is_in_callback = was_in_callback;
  }

  const Peers peers_;
  const Ticket ticket_;

 private:
  void mark_future() { exception_ ? future_->setError(exception_) : future_->markCompleted(c10::IValue(results_)); }

  Tensors results_;
  Milliseconds timeout_;
  FuturePointer future_;
  bool is_future_owed_ = false;  // It was asked for before the call had ended.
};

}  // namespace tutti::pytorch
