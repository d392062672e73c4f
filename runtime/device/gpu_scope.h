// The two ways in which a module's functions call the runtime. An action returns null or its problem.
#pragma once

#include "device/gpu_vendor.h"

namespace tutti::device {

// For what a capture records or ignores.
template <class Action>
const char* on_device(const Gpu& gpu, Action action) {
  const vendor::DeviceScope scope(gpu.ordinal);
  return scope.problem() != nullptr ? scope.problem() : action();
}

// In any other mode, a call that allocates or waits would ruin a capture, even another thread's.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() : problem_(problem_of(GPU(ThreadExchangeStreamCaptureMode)(&mode_))) {}
  ~RelaxedCaptureMode() {
    if (problem_ == nullptr) problem_of(GPU(ThreadExchangeStreamCaptureMode)(&mode_));
  }
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;

  const char* problem() const { return problem_; }

 private:
  GPU(StreamCaptureMode) mode_ = GPU(StreamCaptureModeRelaxed);
  const char* problem_;
};

// For what allocates or waits.
template <class Action>
const char* beside_captures(const Gpu& gpu, Action action) {
  return on_device(gpu, [&] {
    const RelaxedCaptureMode relaxed;
    return relaxed.problem() != nullptr ? relaxed.problem() : action();
  });
}

}  // namespace tutti::device
