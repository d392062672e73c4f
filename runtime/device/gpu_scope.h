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

// For what allocates or waits. In any mode but the relaxed one that would ruin a capture, even another thread's.
template <class Action>
const char* beside_captures(const Gpu& gpu, Action action) {
  return on_device(gpu, [&] {
    auto mode = GPU(StreamCaptureModeRelaxed);
    if (const char* problem = problem_of(GPU(ThreadExchangeStreamCaptureMode)(&mode))) return problem;
    const char* problem = action();
    problem_of(GPU(ThreadExchangeStreamCaptureMode)(&mode));
    return problem;
  });
}

}  // namespace tutti::device
