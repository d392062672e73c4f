// Calls on CUDA and ROCm tensors, through c10's generic streams and events, which need no GPU headers.
// They run on streams of the group's own, behind what the caller's stream held when each was made.
#pragma once

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <atomic>
#include <thread>

#include "work.h"

namespace tutti::pytorch {

inline c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

// Each of PyTorch's two pools hands out 32 streams in turn.
inline c10::Stream pooled_stream(at::Device device, bool is_urgent) {
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, is_urgent);
}

inline void order_after(const c10::Stream& later, const c10::Stream& earlier) {
  c10::Event event(earlier.device_type());
  event.record(earlier);
  event.block(later);
}

// For a call that was just queued.
inline std::shared_ptr<c10::Event> mark_end(RecordId record, const c10::Stream& stream) {
  auto event = std::make_shared<c10::Event>(stream.device_type());
  event->record(stream);
  Recorder::of_process().ends_with(record, event);
  return event;
}

// Tutti's module for it. A device from outside PyTorch needs one of its own name.
inline std::string module_for(at::Device device) {
  if (device.is_privateuseone()) return c10::get_privateuse1_backend();
  if (!device.is_cuda()) refuse("tensors on ", device, " are not supported. Use the CPU, CUDA or ROCm.");
  return at::detail::getCUDAHooks().hasROCM() ? "hip" : "cuda";
}

// As with NCCL, `wait` makes the caller's stream wait, and its thread only if it gives a timeout.
class GpuWork final : public c10d::Work {
 public:
  // The call was just queued on `stream`.
  GpuWork(const Peers& peers, const Ticket& ticket, Tensors results, const c10::Stream& stream,
          Milliseconds timeout = kNoTimeout)
      : Work(peers.rank, ticket.name.type, (std::string("tutti:") + ticket.name.text).c_str()),
        peers_(peers),
        ticket_(ticket),
        results_(std::move(results)),
        timeout_(timeout),
        stream_(stream),
        ended_(mark_end(ticket.record, stream)),
        future_(make_future({stream.device()})) {
    // The future notes the current stream, and whoever uses its value waits for that.
    const c10::StreamGuard on_stream(stream);
    future_->markCompleted(c10::IValue(results_));
    finish();
  }

  const c10::Stream& stream() const { return stream_; }
  const std::shared_ptr<c10::Event>& end() const { return ended_; }

  // Counts this work until somebody waits for it. It must come before any other thread has the work.
  void count_until_wanted(std::shared_ptr<std::atomic<int>> count) {
    ++*count;
    unwanted_count_ = std::move(count);
  }

  uint64_t getSequencenumber() const override { return ticket_.sequence; }
  bool isCompleted() override { return ended_->query(); }
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override { return failure_of(tutti_group_status(peers_.group)); }
  Tensors result() override { return results_; }
  FuturePointer getFuture() override {
    note_wanted();
    const std::exception_ptr failure = exception();
    if (!failure) return future_;
    FuturePointer failed = make_future({stream_.device()});
    failed->setError(failure);
    return failed;
  }
  void abort() override { tutti_group_abort(peers_.group, "Work.abort was called."); }
  void blockCurrentStream() override {
    note_wanted();
    ended_->block(current_stream(stream_.device()));
  }

  void synchronize() override {
    blockCurrentStream();
    Work::synchronize();
  }

  bool wait(Milliseconds timeout) override {
    if (timeout <= kNoTimeout) timeout = timeout_;
    for (Patience patience(timeout); timeout > kNoTimeout && !ended_->query();) {
      if (patience.has_run_out()) time_out(peers_, ticket_.name.text, timeout);
      serve_program();
      std::this_thread::sleep_for(Milliseconds(1));
    }
    synchronize();
    check(tutti_group_status(peers_.group));
    return true;
  }

 private:
  void note_wanted() {
    if (unwanted_count_ && !is_wanted_.exchange(true)) --*unwanted_count_;
  }

  std::shared_ptr<std::atomic<int>> unwanted_count_;
  std::atomic<bool> is_wanted_{false};
  Peers peers_;
  Ticket ticket_;
  Tensors results_;
  Milliseconds timeout_;
  c10::Stream stream_;
  std::shared_ptr<c10::Event> ended_;
  FuturePointer future_;
};

// One thread at a time.
class GpuStream {
 public:
  GpuStream(at::Device device, bool is_urgent) : GpuStream(module_for(device), device, is_urgent) {}
  GpuStream(const std::string& module, at::Device device, bool is_urgent) : stream_(pooled_stream(device, is_urgent)) {
    const c10::DeviceGuard on_device(device);
    check(tutti_stream_wrap(module.c_str(), native_handle(stream_), &wrapper_));
  }
  ~GpuStream() { tutti_stream_destroy(wrapper_); }
  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;

  const c10::Stream& stream() const { return stream_; }
  tutti_stream_t wrapper() const { return wrapper_; }

  // Copies to and from stand-ins run on the stream too.
  void run(at::Device device, bool is_async, c10::function_ref<void(Buffers&)> issue) {
    if (device != stream_.device())
      refuse("the group works on ", stream_.device(), ", but the tensors are on ", device, ". A rank uses one GPU.");
    const c10::Stream callers = current_stream(device);
    order_after(stream_, callers);
    const c10::StreamGuard on_stream(stream_);
    Buffers buffers(device, wrapper_);
    try {
      issue(buffers);
      buffers.write_back();
    } catch (...) {
      order_after(callers, stream_);  // A part of it may be queued.
      throw;
    }
    if (!is_async) return order_after(callers, stream_);
    // The allocator then gives their memory to nobody until the stream has passed this point.
    const c10::impl::VirtualGuardImpl gpu(device.type());
    for (const at::Tensor& tensor : buffers.kept()) {
      if (!tensor.is_cpu()) gpu.recordDataPtrOnStream(tensor.storage().data_ptr(), stream_);
    }
  }

 private:
  c10::Stream stream_;
  tutti_stream_t wrapper_ = nullptr;
};

}  // namespace tutti::pytorch
