// The device module for CUDA and for HIP.
#include <algorithm>

#include "device/gpu_runtime.h"
#include "device/module_table.h"

namespace tutti::device {
namespace {

using kernels::gpu::Launch;

template <typename Action>
const char* on(Gpu gpu, Action action) {
  int before = 0;
  if (const char* problem = problem_of(GPU(GetDevice)(&before))) return problem;
  if (before == gpu.ordinal) return problem_of(action());
  if (const char* problem = problem_of(GPU(SetDevice)(gpu.ordinal))) return problem;
  const char* problem = problem_of(action());
  problem_of(GPU(SetDevice)(before));
  return problem;
}

// Waits for this work alone. The default stream would also wait for the application's.
template <typename Enqueue>
GpuStatus run_aside(Enqueue enqueue) {
  GpuStream stream = nullptr;
  GpuStatus status = GPU(StreamCreateWithFlags)(&stream, GPU(StreamNonBlocking));
  if (status != GPU(Success)) return status;
  status = enqueue(stream);
  if (status == GPU(Success)) status = GPU(StreamSynchronize)(stream);
  static_cast<void>(GPU(StreamDestroy)(stream));
  return status;
}

GpuStatus start_kernel(Gpu gpu, GpuStream stream, Launch launch) {
  void* arguments[] = {&launch};
  return GPU(LaunchKernel)(kernels::gpu::stage_kernel(), dim3(gpu.blocks), dim3(kernels::gpu::kBlockThreads), arguments,
                           0, stream);
}

const char* open(Gpu* out) {
  int devices = 0;
  int multiprocessors = 0;
  if (const char* problem = problem_of(GPU(GetDeviceCount)(&devices))) return problem;
  if (devices == 0) return "there is no device";
  if (const char* problem = problem_of(GPU(GetDevice)(&out->ordinal))) return problem;
  const GpuStatus status = GPU(DeviceGetAttribute)(&multiprocessors, GPU_MULTIPROCESSOR_COUNT, out->ordinal);
  if (const char* problem = problem_of(status)) return problem;
  out->blocks = std::min(static_cast<uint32_t>(multiprocessors), kernels::gpu::kMaxBlocks);
  return nullptr;
}

// An empty launch loads the code, and also makes the driver reserve the kernel's stack.
const char* load_kernel(Gpu gpu) {
  return on(gpu, [&] { return run_aside([&](GpuStream stream) { return start_kernel(gpu, stream, {}); }); });
}

const char* allocate(Gpu gpu, size_t bytes, void** out) {
  return on(gpu, [&] {
    GpuStatus status = GPU(Malloc)(out, bytes);
    if (status != GPU(Success)) return status;
    status = run_aside([&](GpuStream stream) { return GPU(MemsetAsync)(*out, 0, bytes, stream); });
    if (status != GPU(Success)) static_cast<void>(GPU(Free)(*out));
    return status;
  });
}

void release(Gpu gpu, void* memory) {
  on(gpu, [&] { return GPU(Free)(memory); });
}

const char* pin(Gpu gpu, void* host, size_t bytes, void** out) {
  return on(gpu, [&] {
    GpuStatus status = GPU(HostRegister)(host, bytes, GPU(HostRegisterMapped));
    if (status != GPU(Success)) return status;
    status = GPU(HostGetDevicePointer)(out, host, 0);
    if (status != GPU(Success)) static_cast<void>(GPU(HostUnregister)(host));
    return status;
  });
}

void unpin(Gpu gpu, void* host) {
  on(gpu, [&] { return GPU(HostUnregister)(host); });
}

bool can_reach(Gpu gpu, const void* address) {
  GpuPointerAttributes attributes{};
  return on(gpu, [&] { return GPU(PointerGetAttributes)(&attributes, address); }) == nullptr &&
         attributes.devicePointer == address;
}

const char* launch(Gpu gpu, void* stream, Launch arguments) {
  return on(gpu, [&] { return start_kernel(gpu, static_cast<GpuStream>(stream), arguments); });
}

const char* is_capturing(Gpu gpu, void* stream, bool* out) {
  auto capture = GPU(StreamCaptureStatusNone);
  const char* problem = on(gpu, [&] { return GPU(StreamIsCapturing)(static_cast<GpuStream>(stream), &capture); });
  *out = capture != GPU(StreamCaptureStatusNone);
  return problem;
}

const char* is_idle(Gpu gpu, void* stream, bool* out) {
  return on(gpu, [&] {
    const GpuStatus status = GPU(StreamQuery)(static_cast<GpuStream>(stream));
    *out = status == GPU(Success);
    return status == GPU(ErrorNotReady) ? GPU(Success) : status;
  });
}

const char* synchronize(Gpu gpu, void* stream) {
  return on(gpu, [&] { return GPU(StreamSynchronize)(static_cast<GpuStream>(stream)); });
}

}  // namespace

extern "C" TUTTI_API const ModuleTable tutti_device_module{
    .version = module_version,
    .open = open,
    .load_kernel = load_kernel,
    .allocate = allocate,
    .release = release,
    .pin = pin,
    .unpin = unpin,
    .can_reach = can_reach,
    .launch = launch,
    .is_capturing = is_capturing,
    .is_idle = is_idle,
    .synchronize = synchronize,
};

}  // namespace tutti::device
