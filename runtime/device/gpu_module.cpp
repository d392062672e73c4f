// The device module for CUDA and for HIP.
#include <cctype>
#include <mutex>
#include <vector>

#include "device/gpu_graphs.h"
#include "device/gpu_memory.h"
#include "device/gpu_order.h"
#include "device/gpu_scope.h"
#include "device/gpu_sharing.h"

namespace tutti::device {
namespace {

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
  out->orders_replays = GPU_HAS_EVENT_NODES;
  auto& address = out->pci_address;
  // The last character stays null.
  if (problem_of(GPU(DeviceGetPCIBusId)(address.data(), address.size() - 1, ordinal)) != nullptr) address = {};
  for (char& digit : address) digit = static_cast<char>(std::tolower(static_cast<unsigned char>(digit)));
  out->has_virtual_memory = vendor::has_virtual_memory(ordinal);
  return vendor::identify(ordinal, &out->identity);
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

// ---- The side stream ----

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

// An empty launch loads the code, and also makes the driver reserve the kernel's stack.
const char* load_kernels(const Gpu& gpu) {
  return run_aside(gpu, [](DeviceState& device) {
    if (device.has_kernels) return GPU(Success);
    static const kernels::gpu::Argument nothing{};
    const GpuStatus status = start_kernel(device.side_stream, 1, nothing);
    device.has_kernels = status == GPU(Success);
    return status;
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

// ---- Streams ----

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
    .await_kernels = await_kernels,
    .pin = pin,
    .clear = clear,
    .transfer = transfer,
    .locate = locate,
    .share = share,
    .attach = attach,
    .detach = detach,
    .export_dmabuf = export_dmabuf,
    .create_order = create_order,
    .destroy_order = destroy_order,
    .launch = launch,
    .is_capturing = is_capturing,
    .capture_id = capture_id,
    .on_graph_end = on_graph_end,
    .is_idle = is_idle,
    .synchronize = synchronize,
};

}  // namespace tutti::device
