#include "device/gpu_graphs.h"

#include <memory>

#include "device/gpu_scope.h"

namespace tutti::device {

const char* is_capturing(const Gpu& gpu, void* stream, bool* out) {
  *out = false;
#if defined(__HIP_PLATFORM_AMD__)
  // The default stream cannot be captured. CUDA is asked anyway, since it tells when using it would ruin a capture.
  if (stream == nullptr) return nullptr;
#endif
  return on_device(gpu, [&] {
    auto capture = GPU(StreamCaptureStatusNone);
    const char* problem = problem_of(GPU(StreamIsCapturing)(static_cast<GpuStream>(stream), &capture));
    *out = capture != GPU(StreamCaptureStatusNone);
    return problem;
  });
}

const char* capture_id(const Gpu& gpu, void* stream, uint64_t* out) {
  return on_device(gpu, [&] {
    Capture capture;
    const char* problem = find_capture(static_cast<GpuStream>(stream), &capture);
    *out = capture.id;
    return problem;
  });
}

const char* find_capture(GpuStream stream, Capture* out) {
  auto status = GPU(StreamCaptureStatusNone);
  if (const char* problem = problem_of(GPU_GET_CAPTURE_INFO(stream, &status, &out->id, &out->graph))) return problem;
  return status == GPU(StreamCaptureStatusActive) ? nullptr : "the stream's capture has ended or failed";
}

std::span<const GpuNode> frontier_of(GpuStream stream) {
  auto status = GPU(StreamCaptureStatusNone);
  Capture capture;
  const GpuNode* nodes = nullptr;
  size_t count = 0;
  const char* problem =
      problem_of(GPU_GET_CAPTURE_INFO(stream, &status, &capture.id, &capture.graph, &nodes, GPU_EDGE_COUNT(&count)));
  if (problem != nullptr || status != GPU(StreamCaptureStatusActive)) return {};
  return {nodes, count};
}

#if GPU_HAS_USER_OBJECTS

namespace {

struct GraphHook {
  void (*ended)(void* user);
  void* user;

  static void run(void* hook) {
    const std::unique_ptr<GraphHook> own(static_cast<GraphHook*>(hook));
    if (own->ended != nullptr) own->ended(own->user);
  }
};

}  // namespace

const char* on_graph_end(const Gpu& gpu, void* stream, void (*ended)(void* user), void* user) {
  return beside_captures(gpu, [&]() -> const char* {
    Capture capture;
    if (const char* problem = find_capture(static_cast<GpuStream>(stream), &capture)) return problem;

    auto hook = std::make_unique<GraphHook>(GraphHook{ended, user});
    GPU(UserObject_t) object = nullptr;
    const GpuStatus status =
        GPU(UserObjectCreate)(&object, hook.get(), GraphHook::run, 1, GPU(UserObjectNoDestructorSync));
    if (const char* problem = problem_of(status)) return problem;
    GraphHook* const held = hook.release();
    const char* problem = problem_of(GPU(GraphRetainUserObject)(capture.graph, object, 1, GPU(GraphUserObjectMove)));
    if (problem != nullptr) {
      held->ended = nullptr;
      problem_of(GPU(UserObjectRelease)(object, 1));
    }
    return problem;
  });
}

#else

const char* on_graph_end(const Gpu&, void*, void (*)(void*), void*) {
  return "this version of HIP does not report the end of a graph";
}

#endif

}  // namespace tutti::device
