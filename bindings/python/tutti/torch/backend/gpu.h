// Collectives on CUDA and ROCm tensors, through c10's generic streams and events, which need no GPU headers.
// A group's calls all run on one stream of its own, behind what the caller's stream held when each was made.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <thread>

#include "work.h"

namespace tutti::pytorch {

inline c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

inline c10::Stream pooled_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

inline void order_after(const c10::Stream& later, const c10::Stream& earlier) {
  c10::Event event(earlier.device_type());
  event.record(earlier);
  event.block(later);
}

// As with NCCL, `wait` makes the caller's stream wait, and its thread only if it gives a timeout.
class GpuWork final : public c10d::Work {
 public:
  // The call was just queued on `stream`.
  GpuWork(const Peers& peers, CallName name, Tensors results, const c10::Stream& stream, Milliseconds timeout)
      : Work(peers.rank, name.type, c10::str("tutti:", name.text).c_str()),
        peers_(peers),
        name_(name.text),
        results_(std::move(results)),
        timeout_(timeout),
        device_(stream.device()),
        ended_(device_.type()),
        future_(make_future({device_})) {
    ended_.record(stream);
    // The future notes the current stream, and whoever uses its value waits for that.
    const c10::StreamGuard on_stream(stream);
    future_->markCompleted(c10::IValue(results_));
    finish();
  }

  bool isCompleted() override { return ended_.query(); }
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override { return failure_of(tutti_group_status(peers_.group)); }
  Tensors result() override { return results_; }
  FuturePointer getFuture() override {
    const std::exception_ptr failure = exception();
    if (!failure) return future_;
    FuturePointer failed = make_future({device_});
    failed->setError(failure);
    return failed;
  }
  void abort() override { tutti_group_abort(peers_.group, "Work.abort was called."); }
  void blockCurrentStream() override { ended_.block(current_stream(device_)); }

  void synchronize() override {
    blockCurrentStream();
    Work::synchronize();
  }

  bool wait(Milliseconds timeout) override {
    if (timeout <= kNoTimeout) timeout = timeout_;
    const Clock::time_point deadline = deadline_after(timeout);
    while (timeout > kNoTimeout && !ended_.query()) {
      if (Clock::now() >= deadline) time_out(peers_, name_, timeout);
      serve_program();
      std::this_thread::sleep_for(Milliseconds(1));
    }
    synchronize();
    check(tutti_group_status(peers_.group));
    return true;
  }

 private:
  Peers peers_;
  const char* name_;
  Tensors results_;
  Milliseconds timeout_;
  at::Device device_;
  c10::Event ended_;
  FuturePointer future_;
};

// One thread at a time.
class GpuStream {
 public:
  GpuStream(const std::string& module, at::Device device) : stream_(pooled_stream(device)) {
    const c10::DeviceGuard on_device(device);
    check(tutti_stream_wrap(module.c_str(), stream_.native_handle(), &wrapper_));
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
