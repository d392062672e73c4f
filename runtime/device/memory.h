// The owners of Tutti's memory on a GPU, of its mappings of a peer's, and of pinned host memory. Making one calls the
// GPU runtime. Any thread may drop one, and that waits for nothing. No kernel may use the memory any more by then.
#pragma once

#include <mutex>

#include "device/device.h"
#include "support/descriptor.h"

namespace tutti::device {

// What a peer on this host needs to map an allocation.
struct Export {
  Share share{};
  bool is_virtual = false;
  // That of virtual memory. Else a lease: the memory is freed only when all copies of it are closed.
  Descriptor descriptor;
};

// Of virtual memory, whoever owns it.
Export export_virtual(const Device& device, const Allocation& allocation);

class DeviceMemory {
 public:
  enum class Use : uint8_t {
    own,
    polled,   // Kernels of several GPUs wait on it while they run.
    program,  // The program's kernels may still use it when it is dropped.
  };

  DeviceMemory(const Device& device, size_t bytes, Use use);
  ~DeviceMemory();
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;

  std::byte* data() const { return allocation_.base; }
  const Allocation& allocation() const { return allocation_; }
  Export export_to_peer() const;

 private:
  Device device_;
  Use use_;
  Allocation allocation_;
  mutable std::once_flag has_lease_;
  mutable Descriptor lease_;
  mutable Descriptor end_of_leases_;
};

class PeerMemory {
 public:
  PeerMemory(const Device& device, Export exported);
  ~PeerMemory();
  PeerMemory(const PeerMemory&) = delete;
  PeerMemory& operator=(const PeerMemory&) = delete;

  std::byte* data() const { return view_; }

 private:
  Device device_;
  Export exported_;
  std::byte* view_;
};

// It is reused and never unpinned, since that waits for every kernel on the GPU. It is not cleared.
class PinnedMemory {
 public:
  PinnedMemory(const Device& device, size_t bytes);
  ~PinnedMemory();
  PinnedMemory(const PinnedMemory&) = delete;
  PinnedMemory& operator=(const PinnedMemory&) = delete;

  std::byte* for_host() const { return host_; }
  std::byte* for_device() const { return view_; }

 private:
  struct Shelf;

  Shelf& shelf_;
  std::byte* host_ = nullptr;
  std::byte* view_ = nullptr;
};

// Holds things for as long as it lives itself. Any thread may call.
class Keeper {
 public:
  void keep(std::shared_ptr<const void> held) {
    const std::lock_guard lock(mutex_);
    held_.push_back(std::move(held));
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<const void>> held_;
};

}  // namespace tutti::device
