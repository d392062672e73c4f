// The device module for CUDA and for HIP.
#include <unistd.h>

#include <memory>
#include <mutex>
#include <vector>

#include "device/gpu_scope.h"
#include "device/gpu_sharing.h"
#include "gpu/entry.h"

namespace tutti::device {
namespace {

using kernels::gpu::Kernel;

// ---- Devices ----

struct DeviceState {
  std::once_flag is_described;
  Gpu gpu;
  const char* problem = nullptr;

  std::mutex mutex;  // For the rest.
  GpuStream side_stream = nullptr;
  bool has_kernels = false;
};

struct Runtime {
  std::string problem;
  std::vector<DeviceState> devices;
};

Runtime& runtime() {
  // Never freed: groups may end while the process exits.
  static Runtime* const started = [] {
    int count = 0;
    std::string problem = vendor::start(&count);
    if (problem.empty() && count == 0) problem = "there is no device";
    const size_t usable = problem.empty() ? count : 0;
    return new Runtime{std::move(problem), std::vector<DeviceState>(usable)};
  }();
  return *started;
}

const char* describe(int ordinal, Gpu* out) {
  int multiprocessors = 0;
  const GpuStatus status = GPU(DeviceGetAttribute)(&multiprocessors, GPU_MULTIPROCESSOR_COUNT, ordinal);
  if (const char* problem = problem_of(status)) return problem;
  out->ordinal = ordinal;
  out->multiprocessors = multiprocessors;
  out->has_graph_hooks = GPU_HAS_USER_OBJECTS;
  return vendor::describe(out);
}

const char* open(Gpu* out) {
  if (!runtime().problem.empty()) return runtime().problem.c_str();
  int ordinal = 0;
  if (const char* problem = problem_of(GPU(GetDevice)(&ordinal))) return problem;
  DeviceState& device = runtime().devices[ordinal];
  std::call_once(device.is_described, [&] { device.problem = describe(ordinal, &device.gpu); });
  *out = device.gpu;
  return device.problem;
}

const char* select(int ordinal) {
  if (!runtime().problem.empty()) return runtime().problem.c_str();
  return problem_of(GPU(SetDevice)(ordinal));
}

// Non-blocking, since other streams wait for the default one. Its priority keeps it from queueing behind their kernels.
GpuStatus create_side_stream(GpuStream* out) {
  int lowest = 0;
  int highest = 0;
  const GpuStatus status = GPU(DeviceGetStreamPriorityRange)(&lowest, &highest);
  return status != GPU(Success) ? status : GPU(StreamCreateWithPriority)(out, GPU(StreamNonBlocking), highest);
}

// Waits for what `enqueue` puts on the device's side stream. It runs under the device's mutex.
template <class Enqueue>
const char* run_aside(const Gpu& gpu, Enqueue enqueue) {
  DeviceState& device = runtime().devices[gpu.ordinal];
  return beside_captures(gpu, [&] {
    const std::scoped_lock lock(device.mutex);
    GpuStatus status = device.side_stream != nullptr ? GPU(Success) : create_side_stream(&device.side_stream);
    if (status == GPU(Success)) status = enqueue(device);
    if (status == GPU(Success)) status = GPU(StreamSynchronize)(device.side_stream);
    return problem_of(status);
  });
}

// ---- Kernels ----

GpuStatus start_kernel(GpuStream stream, uint32_t blocks, kernels::gpu::EntryArgument& argument) {
  void* arguments[] = {&argument};
  return GPU(LaunchKernel)(kernels::gpu::entry_point(), dim3(blocks), dim3(kernels::gpu::block_threads), arguments, 0,
                           stream);
}

// An empty launch loads the code, and also makes the driver reserve the kernel's stack.
const char* load_kernels(const Gpu& gpu) {
  return run_aside(gpu, [](DeviceState& device) {
    if (device.has_kernels) return GPU(Success);
    kernels::gpu::EntryArgument nothing{.kernel = Kernel::stages, .launch = {}};
    const GpuStatus status = start_kernel(device.side_stream, 1, nothing);
    device.has_kernels = status == GPU(Success);
    return status;
  });
}

const char* launch(const Gpu& gpu, void* stream, Kernel kernel, uint32_t blocks, const void* argument) {
  kernels::gpu::EntryArgument entry{.kernel = kernel};
  if (kernel == Kernel::stages) entry.launch = *static_cast<const kernels::gpu::StageLaunch*>(argument);
  if (kernel == Kernel::fused) entry.call = *static_cast<const kernels::gpu::FusedCall*>(argument);
  if (kernel == Kernel::local) entry.work = *static_cast<const kernels::gpu::LocalWork*>(argument);
  return on_device(gpu, [&] { return problem_of(start_kernel(static_cast<GpuStream>(stream), blocks, entry)); });
}

// ---- Memory ----

const char* allocate(const Gpu& gpu, size_t bytes, bool is_polled, void** out) {
  return beside_captures(
      gpu, [&] { return is_polled ? vendor::allocate_polled(bytes, out) : problem_of(GPU(Malloc)(out, bytes)); });
}

void release(const Gpu& gpu, void* memory) {
  beside_captures(gpu, [&] { return problem_of(GPU(Free)(memory)); });
}

// The pages may be pinned already, for this GPU or another. The second look-up fails if only some are.
const char* pin(const Gpu& gpu, void* host, size_t bytes, void** out) {
  return beside_captures(gpu, [&] {
    const GpuStatus status = GPU(HostRegister)(host, bytes, GPU(HostRegisterMapped) | GPU(HostRegisterPortable));
    if (const char* problem = problem_of(status, GPU(ErrorHostMemoryAlreadyRegistered))) return problem;
    if (const char* problem = problem_of(GPU(HostGetDevicePointer)(out, host, 0))) return problem;
    void* last = nullptr;
    return status == GPU(Success)
               ? nullptr
               : problem_of(GPU(HostGetDevicePointer)(&last, static_cast<char*>(host) + bytes - 1, 0));
  });
}

const char* clear(const Gpu& gpu, void* memory, size_t bytes) {
  return run_aside(gpu, [&](DeviceState& device) { return GPU(MemsetAsync)(memory, 0, bytes, device.side_stream); });
}

const char* transfer(const Gpu& gpu, void* to, const void* from, size_t bytes) {
  return run_aside(gpu, [&](DeviceState& device) {
    return GPU(MemcpyAsync)(to, from, bytes, GPU(MemcpyDefault), device.side_stream);
  });
}

Allocation locate(const Gpu& gpu, const void* address) {
  const vendor::DeviceScope scope(gpu.ordinal);
  return scope.problem() == nullptr ? vendor::locate(address) : Allocation{};
}

const char* export_dmabuf(const Gpu& gpu, const Allocation& allocation, int* descriptor, uint64_t* offset) {
  if (allocation.kind != Allocation::Kind::device) return "it is not device memory";
  const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  *offset = reinterpret_cast<uintptr_t>(allocation.base) % page_bytes;
  const size_t bytes = (*offset + allocation.bytes + page_bytes - 1) / page_bytes * page_bytes;
  return beside_captures(gpu, [&] { return vendor::export_dmabuf(allocation.base - *offset, bytes, descriptor); });
}

// ---- Streams and graphs ----

const char* wait_for_count(const Gpu& gpu, void* stream, const uint32_t* word, uint32_t count) {
  return on_device(gpu, [&] { return vendor::wait_for_count(static_cast<GpuStream>(stream), word, count); });
}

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

#if GPU_HAS_USER_OBJECTS

struct GraphHook {
  void (*ended)(void* user);
  void* user;

  static void run(void* hook) {
    const std::unique_ptr<GraphHook> own(static_cast<GraphHook*>(hook));
    if (own->ended != nullptr) own->ended(own->user);
  }
};

const char* on_graph_end(const Gpu& gpu, void* stream, void (*ended)(void* user), void* user) {
  return beside_captures(gpu, [&]() -> const char* {
    auto capture = GPU(StreamCaptureStatusNone);
    unsigned long long id = 0;
    GPU(Graph_t) graph = nullptr;
    if (const char* problem = problem_of(GPU_GET_CAPTURE_INFO(static_cast<GpuStream>(stream), &capture, &id, &graph))) {
      return problem;
    }
    if (capture != GPU(StreamCaptureStatusActive)) return "the stream's capture has ended or failed";

    auto hook = std::make_unique<GraphHook>(GraphHook{ended, user});
    GPU(UserObject_t) object = nullptr;
    const GpuStatus status =
        GPU(UserObjectCreate)(&object, hook.get(), GraphHook::run, 1, GPU(UserObjectNoDestructorSync));
    if (const char* problem = problem_of(status)) return problem;
    GraphHook* const held = hook.release();
    const char* problem = problem_of(GPU(GraphRetainUserObject)(graph, object, 1, GPU(GraphUserObjectMove)));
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

// Querying a stream that is being captured, or waiting for it, would ruin the capture.
template <class Action>
const char* outside_capture(const Gpu& gpu, void* stream, Action action) {
  bool is_captured = false;
  if (const char* problem = is_capturing(gpu, stream, &is_captured)) return problem;
  return is_captured ? "the stream is being captured" : beside_captures(gpu, action);
}

const char* is_idle(const Gpu& gpu, void* stream, bool* out) {
  return outside_capture(gpu, stream, [&] {
    const GpuStatus status = GPU(StreamQuery)(static_cast<GpuStream>(stream));
    *out = status == GPU(Success);
    return problem_of(status, GPU(ErrorNotReady));
  });
}

const char* synchronize(const Gpu& gpu, void* stream) {
  return outside_capture(gpu, stream,
                         [&] { return problem_of(GPU(StreamSynchronize)(static_cast<GpuStream>(stream))); });
}

}  // namespace

extern "C" TUTTI_API const ModuleTable tutti_device_module{
    .version = module_version,
    .open = open,
    .select = select,
    .load_kernels = load_kernels,
    .allocate = allocate,
    .release = release,
    .pin = pin,
    .clear = clear,
    .transfer = transfer,
    .locate = locate,
    .share = share,
    .attach = attach,
    .detach = detach,
    .export_dmabuf = export_dmabuf,
    .launch = launch,
    .wait_for_count = wait_for_count,
    .is_capturing = is_capturing,
    .on_graph_end = on_graph_end,
    .is_idle = is_idle,
    .synchronize = synchronize,
};

}  // namespace tutti::device
