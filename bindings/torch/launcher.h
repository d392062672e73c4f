// Decides where a collective runs: on the caller's thread, on a host stream or on a GPU. Any thread may call.
#pragma once

#include <c10/util/ScopeExit.h>

#include <atomic>

#include "gpu.h"

namespace tutti::pytorch {

struct Launch {
  template <typename Options>
  Launch(CallName call_name, const Options& options, at::TensorList call_inputs, at::TensorList call_results)
      : name(call_name),
        is_async(options.asyncOp),
        timeout(options.timeout),
        inputs(call_inputs),
        results(call_results) {}

  // It comes before the call's guard, so it leaves a bad tensor for that to find.
  at::Device device() const {
    const at::TensorList tensors = inputs.empty() ? results : inputs;
    return tensors.empty() || !tensors[0].defined() ? at::kCPU : tensors[0].device();
  }

  CallName name;
  bool is_async;
  Milliseconds timeout;
  at::TensorList inputs;
  at::TensorList results;
};

class Launcher {
 public:
  // Makes Tutti's calls, on the buffers' stream.
  using Issue = c10::function_ref<void(Buffers&)>;

  Launcher(const Peers& peers, HostStream& callbacks) : peers_(peers), callbacks_(callbacks) {}

  // Null where the caller has nothing to wait for, which PyTorch allows unless it asked for an asynchronous call.
  WorkPointer run(const Launch& launch, const Ticket& ticket, Issue issue) {
    if (!launch.device().is_cpu()) return run_on_gpu(launch, ticket, issue);
    const bool has_timeout = launch.timeout > kNoTimeout;
    if (!launch.is_async && !has_timeout) [[likely]] {
      run_here(issue);
      Recorder::of_process().end(ticket.record, true);
      return {};
    }
    auto work = c10::make_intrusive<HostWork>(peers_, ticket, launch.results.vec(), launch.timeout);
    if (is_in_callback && !has_timeout) {
      // The callback may wait for this call's future, which would be completed only after its own end.
      run_here(issue);
      work->complete_now();
    } else {
      run_on_stream(work, issue);
    }
    if (launch.is_async) return work;
    work->wait(kNoTimeout);
    return {};
  }

  bool has_blocked_callers() const { return blocked_callers_ != 0; }

  void wait_for_gpu() {
    const std::lock_guard lock(order_);
    if (gpu_) check(tutti_stream_wait(gpu_->wrapper()));
  }

  // Completes the queued calls.
  void close() {
    stream_.close();
    const std::lock_guard lock(order_);
    gpu_.reset();
  }

 private:
  void run_here(Issue issue) {
    ++blocked_callers_;
    const auto on_return = c10::make_scope_exit([&] { --blocked_callers_; });
    Buffers buffers(at::kCPU, nullptr);
    issue(buffers);
    buffers.write_back();
  }

  void run_on_stream(const c10::intrusive_ptr<HostWork>& work, Issue issue) {
    auto buffers = std::make_shared<Buffers>(at::kCPU, stream_.handle());
    std::exception_ptr refusal;
    // A sequel gets the failures of all calls since the last one, so no other thread's may come between.
    const std::lock_guard lock(order_);
    try {
      issue(*buffers);
    } catch (...) {
      refusal = std::current_exception();  // A part of it may be queued, and needs its buffers.
    }
    stream_.then(peers_.group,
                 [this, queued = work, buffers = std::move(buffers), refusal](std::exception_ptr failure) mutable {
                   try {
                     if (!failure && !refusal) buffers->write_back();
                   } catch (...) {
                     failure = std::current_exception();
                   }
                   HostWork::complete(std::move(queued), failure ? failure : refusal, callbacks_, std::move(buffers));
                 });
    if (refusal) std::rethrow_exception(refusal);
  }

  WorkPointer run_on_gpu(const Launch& launch, const Ticket& ticket, Issue issue) {
    const std::lock_guard lock(order_);
    if (!gpu_) gpu_.emplace(launch.device(), /*is_urgent=*/false);
    gpu_->run(launch.device(), launch.is_async, issue);
    if (launch.is_async || launch.timeout > kNoTimeout)
      return c10::make_intrusive<GpuWork>(peers_, ticket, launch.results.vec(), gpu_->stream(), launch.timeout);
    mark_end(ticket.record, gpu_->stream());
    return {};
  }

  const Peers& peers_;
  HostStream& callbacks_;
  std::atomic<int> blocked_callers_{0};
  HostStream stream_;
  std::mutex order_;
  std::optional<GpuStream> gpu_;
};

}  // namespace tutti::pytorch
