// What an application does with its GPU runtime, so that one suite runs on every backend. Each backend has a
// library in the folder `tutti-test` that exports it. A function that fails ends the test program.
#pragma once

#include <cstddef>

namespace tutti::test {

enum class Condition {
  healthy,
  stalled,           // Starts no more work until it is healthy again.
  faulted,           // Drops its work, and reports an error from then on.
  refuses_launches,  // Tutti's, not the driver's own.
};

struct TestDriver {
  // Null where there is a GPU.
  const char* (*why_unusable)();

  // As cudaMalloc does.
  void* (*allocate)(size_t bytes);
  // From the virtual memory API. It gives null where the current GPU has none.
  void* (*allocate_virtual)(size_t bytes);
  // Either kind. Unless it is virtual, this waits for the GPU's kernels.
  void (*release)(void* memory);

  // The default stream is null. It and the blocking streams wait for each other.
  void* (*create_stream)();
  void* (*create_blocking_stream)();
  void (*destroy_stream)(void* stream);
  // Both follow the stream's work, and return when they are done.
  void (*upload)(void* stream, void* to, const void* from, size_t bytes);
  void (*download)(void* stream, void* to, const void* from, size_t bytes);

  void (*begin_capture)(void* stream);
  void* (*end_capture)(void* stream);
  void (*launch_graph)(void* graph, void* stream);
  void (*destroy_graph)(void* graph);

  // Null on a real GPU.
  void (*set_condition)(void* stream, Condition condition);

  // A copy within the device that does not wait. Null on the emulated device.
  void (*enqueue_copy)(void* stream, void* to, const void* from, size_t bytes);
};

}  // namespace tutti::test
