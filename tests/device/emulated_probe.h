// What tests can see inside the emulated devices. The module exports it as `tutti_test_probe`.
#pragma once

#include <atomic>
#include <cstddef>

#include "gpu/launches.h"

namespace tutti::test {

// There are four GPUs. The first two are complete.
inline constexpr int gpu_like_old_hip = 2;  // No stream waits, and no word of a graph's end.
inline constexpr int gpu_without_links = 3;
inline constexpr int emulated_gpus = 4;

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
  int (*allocations)();  // By Tutti, so far.
  int (*launches)(void* stream, kernels::gpu::Kernel kernel);
  bool (*waits_without_a_kernel)(void* stream);
};

}  // namespace tutti::test
