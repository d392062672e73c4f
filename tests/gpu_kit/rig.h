// The benchmark's hold on one GPU, and its ranks, which are threads. Any failure ends the program with a sentence.
#pragma once

#include <tutti/tutti.h>

#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "device/module_table.h"
#include "device/test_driver.h"

namespace tutti::gpu_kit {

[[noreturn]] void give_up(const std::string& reason);
void must(tutti_result_t result);
// For what a module's function returns.
void must(const char* problem);

// How much work the benchmark does. The emulated device gets little.
struct Effort {
  size_t largest_bytes;
  int rounds;
  int most_calls;  // In one batch.

  // Enough to hide the cost of waiting for the batch, and too few to fill a launch queue.
  int calls_for(size_t bytes) const;
};

struct Rig {
  explicit Rig(std::string backend_name);

  std::string backend;
  Effort effort;
  const test::TestDriver* driver;
  const device::ModuleTable* module;
  device::Gpu gpu;
};

using Buffer = std::unique_ptr<std::byte, void (*)(void*)>;
Buffer plain_buffer(const Rig& rig, size_t bytes);
// From tutti_device_alloc, so that peers use it in place.
Buffer tutti_buffer(const Rig& rig, size_t bytes);

// A native stream, and the threads that measure together.
struct Lane {
  const Rig& rig;
  void* native;
  // Returns once all of them have called. Allocating, freeing and copying to the host can wait for a kernel that
  // itself waits for this thread, so they happen only between two meetings with no call in flight.
  std::function<void()> meet;

  void synchronize() const { must(rig.module->synchronize(rig.gpu, native)); }
};

struct Rank : Lane {
  int rank;
  int size;
  tutti_group_t world;
  tutti_stream_t stream;  // Wraps `native`.
};

// With `are_apart` each rank counts as a host of its own, and they talk through the socket plugin on loopback.
void run_ranks(const Rig& rig, int size, bool are_apart, const std::function<void(const Rank&)>& body);

}  // namespace tutti::gpu_kit
