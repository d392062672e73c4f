// The native stream that a wrapper has at the moment. Groups that were captured on it keep it, to wait for their
// replays. Any thread may call.
#pragma once

#include <tutti/tutti.h>

#include <atomic>
#include <mutex>
#include <optional>

#include "device/device.h"

namespace tutti {

class NativeStream {
 public:
  NativeStream(const device::Device& device, void* native) : device_(device), native_(native) {}

  // Nothing while the wrapper has none.
  std::optional<void*> get() const {
    void* native = native_;
    return native != TUTTI_NO_NATIVE_STREAM ? std::optional(native) : std::nullopt;
  }
  // The program may destroy the one before as soon as this returns.
  void set(void* native) {
    const std::lock_guard lock(mutex_);
    native_ = native;
  }

  bool has_work_left() const {
    const std::lock_guard lock(mutex_);
    const std::optional<void*> native = get();
    return native && !device_.is_capturing(*native) && !device_.is_idle(*native);
  }

 private:
  const device::Device device_;
  mutable std::mutex mutex_;
  std::atomic<void*> native_;
};

}  // namespace tutti
