// Stream captures, for CUDA and HIP. The contract is in module_table.h.
#pragma once

#include <span>

#include "device/gpu_runtime.h"
#include "device/module_table.h"

namespace tutti::device {

const char* is_capturing(const Gpu& gpu, void* stream, bool* out);
const char* capture_id(const Gpu& gpu, void* stream, uint64_t* out);
const char* on_graph_end(const Gpu& gpu, void* stream, void (*ended)(void* user), void* user);

struct Capture {
  unsigned long long id = 0;  // Never that of another capture of this process.
  GPU(Graph_t) graph = nullptr;
};

// These work on the current device, and on a stream that is being captured.
const char* find_capture(GpuStream stream, Capture* out);
// The nodes that the stream's next one will follow, valid until the stream's next use. Empty if the runtime does not
// tell, as where one of the edges is of a special kind.
std::span<const GpuNode> frontier_of(GpuStream stream);

}  // namespace tutti::device
