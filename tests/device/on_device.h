// Memory of the emulated GPU 0, which a test reads and writes directly. It starts as zeros.
#pragma once

#include <cstring>

#include "emulated_memory.h"

namespace tutti::emulated {

template <class T>
class OnDevice {
 public:
  OnDevice() = default;
  ~OnDevice() { release(address); }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

  T* operator->() const { return backing_; }
  T& operator*() const { return *backing_; }
  void clear(size_t bytes = sizeof(T)) const { std::memset(static_cast<void*>(backing_), 0, bytes); }
  template <class As = uint8_t>
  As* as() const {
    return reinterpret_cast<As*>(address);
  }

  T* const address = static_cast<T*>(allocate(0, sizeof(T)));

 private:
  T* backing_ = static_cast<T*>(translate(0, address, sizeof(T)));
};

}  // namespace tutti::emulated
