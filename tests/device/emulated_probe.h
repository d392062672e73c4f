// What tests can see inside the emulated devices. The module exports it as `tutti_test_probe`.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>

#include "gpu/launches.h"

namespace tutti::test {

// The first two GPUs are complete. GPU 0 has the PCI address 0000:10:00.0, GPU 1 has 0000:11:00.0, and so on.
inline constexpr int gpu_like_old_hip = 2;  // No virtual memory, no word of a graph's end, and no order among replays.
inline constexpr int gpu_without_links = 3;
inline constexpr int gpu_with_broken_links = 4;  // Attaching succeeds, but writes are lost and reads give zeros.
inline constexpr int emulated_gpus = 5;
inline constexpr int first_pci_bus = 0x10;

// Of one allocation, within this process.
struct MemoryUse {
  std::atomic<int> attachments{0};
  std::atomic<int> peer_accesses{0};  // By kernels, through an attachment.
  std::atomic<int> registrations{0};  // The rest is counted by the plugin in device_plugin.cpp.
  std::atomic<size_t> sent_bytes{0};
  std::atomic<size_t> landed_bytes{0};
  std::atomic<size_t> flushed_bytes{0};
};

struct EmulatedProbe {
  MemoryUse& (*use_of)(const void* address);
  void* (*translate)(const void* address, size_t bytes);
  int (*launches)(void* stream, kernels::gpu::Kernel kernel);
  size_t (*bytes_ever_allocated)();
  size_t (*allocated_bytes)();  // By Tutti, and not yet released.
  // Before the stream's capture has any work: `branch` is captured into the same graph, until its own end_capture.
  void (*branch_capture)(void* stream, void* branch);
  // Work of the host's in a stream's order, as a framework's own kernels, copies and events are.
  void (*enqueue)(void* stream, std::function<void()> work);
};

}  // namespace tutti::test
