// What a call that goes on in the background returns. Any thread may use it.
#pragma once

#include <algorithm>
#include <chrono>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "buffers.h"
#include "host_stream.h"

namespace tutti::pytorch {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;
using FuturePointer = c10::intrusive_ptr<c10::ivalue::Future>;
using Milliseconds = std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

struct CallName {
  const char* text;
  c10d::OpType type;
};

inline FuturePointer make_future(std::vector<c10::Device> devices = {}) {
  return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(devices));
}

inline Clock::time_point deadline_after(Milliseconds timeout) {
  return timeout > Milliseconds(0) ? Clock::now() + timeout : Clock::time_point::max();
}

// A call cannot be taken back, so only the group's failure frees its buffers.
[[noreturn]] inline void time_out(const Peers& peers, const char* call, Milliseconds timeout) {
  const std::string reason = c10::str("it reached its timeout of ", timeout.count(), " ms.");
  tutti_group_abort(peers.group, (peers.describe(call) + reason).c_str());
  std::rethrow_exception(
      backend_error(peers.describe(call) + reason + " Check that the other ranks make their calls."));
}

// A future's callbacks may make calls and wait, so they run on a stream that carries no calls.
inline thread_local bool is_in_callback = false;

// A call on host memory.
class HostWork : public c10d::Work {
 public:
  // `timeout` is that of a wait which gives none.
  HostWork(const Peers& peers, CallName name, Tensors results, Milliseconds timeout = kNoTimeout)
      : Work(peers.rank, name.type, c10::str("tutti:", name.text).c_str(), results),
        peers_(peers),
        name_(name.text),
        results_(std::move(results)),
        timeout_(timeout) {}

  // Exactly once. `callbacks` also lets go of the tensors, which can take the GIL.
  static void complete(c10::intrusive_ptr<HostWork> work, const std::exception_ptr& failure, HostStream& callbacks,
                       std::shared_ptr<void> held = nullptr) {
    work->finish(failure);
    callbacks.then(
        nullptr, [work = std::move(work), held = std::move(held)](const std::exception_ptr&) { work->tell_future(); });
  }

  // For a call that ran on the caller's thread.
  void complete_now() { finish(); }

  Tensors result() override { return results_; }
  void abort() override { tutti_group_abort(peers_.group, "Work.abort was called."); }

  bool isCompleted() override {
    const std::lock_guard lock(mutex_);
    return completed_ && (!future_ || future_->completed());
  }

  bool wait(Milliseconds timeout) override {
    constexpr Milliseconds between_signal_checks(50);
    if (timeout <= kNoTimeout) timeout = timeout_;
    const Clock::time_point deadline = deadline_after(timeout);
    std::unique_lock lock(mutex_);
    while (
        !cv_.wait_until(lock, std::min(deadline, Clock::now() + between_signal_checks), [&] { return completed_; })) {
      lock.unlock();
      if (Clock::now() >= deadline) time_out(peers_, name_, timeout);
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

  // These two come after `finish`, whose lock orders them after `getFuture`.
  bool is_future_owed() const { return is_future_owed_; }
  void tell_future() {
    const bool was_in_callback = std::exchange(is_in_callback, true);
    if (is_future_owed_) mark_future();
    is_in_callback = was_in_callback;
  }

  const Peers peers_;
  const char* const name_;

 private:
  void mark_future() { exception_ ? future_->setError(exception_) : future_->markCompleted(c10::IValue(results_)); }

  Tensors results_;
  Milliseconds timeout_;
  FuturePointer future_;
  bool is_future_owed_ = false;  // It was asked for before the call had ended.
};

// All the calls between startCoalescing and endCoalescing.
class JointWork final : public c10d::Work {
 public:
  JointWork(int rank, std::vector<WorkPointer> parts) : Work(rank, c10d::OpType::COALESCED), parts_(std::move(parts)) {}

  bool isCompleted() override {
    return std::all_of(parts_.begin(), parts_.end(), [](const WorkPointer& part) { return part->isCompleted(); });
  }

  bool isSuccess() const override { return !exception(); }

  std::exception_ptr exception() const override {
    for (const WorkPointer& part : parts_) {
      if (std::exception_ptr failure = part->exception()) return failure;
    }
    return nullptr;
  }

  bool wait(Milliseconds timeout) override {
    for (const WorkPointer& part : parts_) part->wait(timeout);
    return true;
  }

  Tensors result() override {
    Tensors all;
    for (const WorkPointer& part : parts_) {
      for (at::Tensor& tensor : part->result()) all.push_back(std::move(tensor));
    }
    return all;
  }

  FuturePointer getFuture() override {
    Tensors results = result();
    if (std::any_of(results.begin(), results.end(), [](const at::Tensor& tensor) { return !tensor.is_cpu(); }))
      C10_THROW_ERROR(NotImplementedError, "Coalesced calls on GPU tensors have no future in Tutti. Use wait().");
    c10::List<FuturePointer> futures(c10::FutureType::create(c10::ListType::ofTensors()));
    for (const WorkPointer& part : parts_) futures.push_back(part->getFuture());
    return c10::collectAll(futures)->then(
        [results = std::move(results)](c10::ivalue::Future& all) {
          all.value();  // Throws the first failure.
          return c10::IValue(results);
        },
        c10::ListType::ofTensors());
  }

 private:
  std::vector<WorkPointer> parts_;
};

}  // namespace tutti::pytorch
