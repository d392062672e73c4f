// The test driver for CUDA and for HIP.
#include <tutti/tutti.h>

#include <cstdio>
#include <cstdlib>

#include "device/gpu_runtime.h"
#include "gpu_virtual_memory.h"
#include "test_driver.h"

namespace tutti::test {
namespace {

void must(GpuStatus status) {
  const char* problem = problem_of(status);
  if (problem == nullptr) return;
  std::fprintf(stderr, "The GPU runtime failed: %s\n", problem);
  std::abort();
}

GpuStream native(void* stream) { return static_cast<GpuStream>(stream); }

const char* why_unusable() {
  int devices = 0;
  if (const char* problem = problem_of(GPU(GetDeviceCount)(&devices))) return problem;
  return devices == 0 ? "there is no device" : nullptr;
}

void* allocate(size_t bytes) {
  void* memory = nullptr;
  must(GPU(Malloc)(&memory, bytes));
  return memory;
}

template <unsigned flags>
void* create_stream() {
  GpuStream stream = nullptr;
  must(GPU(StreamCreateWithFlags)(&stream, flags));
  return stream;
}

void copy(void* stream, void* to, const void* from, size_t bytes) {
  // A copy of pageable memory that has to wait may hold up other threads' calls to the runtime.
  must(GPU(StreamSynchronize)(native(stream)));
  must(GPU(MemcpyAsync)(to, from, bytes, GPU(MemcpyDefault), native(stream)));
  must(GPU(StreamSynchronize)(native(stream)));
}

void enqueue_copy(void* stream, void* to, const void* from, size_t bytes) {
  must(GPU(MemcpyAsync)(to, from, bytes, GPU(MemcpyDeviceToDevice), native(stream)));
}

void* end_capture(void* stream) {
  GPU(Graph_t) graph = nullptr;
  GPU(GraphExec_t) executable = nullptr;
  must(GPU(StreamEndCapture)(native(stream), &graph));
  must(GPU(GraphInstantiateWithFlags)(&executable, graph, 0));
  must(GPU(GraphDestroy)(graph));
  return executable;
}

}  // namespace

extern "C" TUTTI_API const TestDriver tutti_test_driver{
    .why_unusable = why_unusable,
    .allocate = allocate,
    .allocate_virtual = allocate_virtual,
    .release =
        [](void* memory) {
          if (!release_virtual(memory)) must(GPU(Free)(memory));
        },
    .create_stream = create_stream<GPU(StreamNonBlocking)>,
    .create_blocking_stream = create_stream<GPU(StreamDefault)>,
    .destroy_stream = [](void* stream) { must(GPU(StreamDestroy)(native(stream))); },
    .upload = copy,
    .download = copy,
    .begin_capture =
        [](void* stream) { must(GPU(StreamBeginCapture)(native(stream), GPU(StreamCaptureModeThreadLocal))); },
    .end_capture = end_capture,
    .launch_graph = [](void* graph,
                       void* stream) { must(GPU(GraphLaunch)(static_cast<GPU(GraphExec_t)>(graph), native(stream))); },
    .destroy_graph = [](void* graph) { must(GPU(GraphExecDestroy)(static_cast<GPU(GraphExec_t)>(graph))); },
    .set_condition = nullptr,
    .enqueue_copy = enqueue_copy,
};

}  // namespace tutti::test
