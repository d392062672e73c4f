#include "mock_cuda.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <unistd.h>

#include <cstring>
#include <string>
#include <utility>

namespace tutti::test {

MockCuda cuda;

std::byte* MockCuda::add_block(size_t bytes, Kind kind, int device) {
  const unsigned long long id = blocks.size() + 1;
  auto* base = reinterpret_cast<std::byte*>(id << 32 | 512);
  blocks[base] = {bytes, kind, device, id};
  return base;
}

}  // namespace tutti::test

const void* tutti::kernels::gpu::entry_point() { return &test::cuda; }

namespace {

using tutti::test::cuda;
using Kind = tutti::test::MockCuda::Kind;

struct Handle {
  pid_t owner;
  std::byte* base;
};

int current_device() { return cuda.contexts.empty() ? 0 : cuda.contexts.back(); }

// For calls that a capture forbids outside the relaxed mode.
cudaError_t unsafe_call() {
  if (cuda.captured_stream == nullptr || cuda.is_mode_relaxed) return cudaSuccess;
  cuda.is_capture_ruined = true;
  return cudaErrorStreamCaptureUnsupported;
}

cudaError_t wait_on(cudaStream_t stream) {
  if (cuda.captured_stream == nullptr || stream != cuda.captured_stream) return unsafe_call();
  cuda.is_capture_ruined = true;
  return cudaErrorStreamCaptureUnsupported;
}

template <class T, class Value>
auto give(T* out, Value value) {
  *out = value;
  return CUDA_SUCCESS;
}

CUresult pointer_attributes(unsigned count, CUpointer_attribute* names, void** values, CUdeviceptr pointer) {
  auto* address = reinterpret_cast<std::byte*>(pointer);
  for (const auto& [base, block] : cuda.blocks) {
    if (address < base || address >= base + block.bytes) continue;
    for (unsigned i = 0; i < count; ++i) {
      const auto answer = [&](CUpointer_attribute name, auto value) {
        if (names[i] == name) std::memcpy(values[i], &value, sizeof value);
      };
      answer(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, block.kind == Kind::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
      answer(CU_POINTER_ATTRIBUTE_IS_MANAGED, block.kind == Kind::managed);
      answer(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, pointer);
      answer(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, block.device);
      answer(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, base);
      answer(CU_POINTER_ATTRIBUTE_RANGE_SIZE, block.bytes);
      answer(CU_POINTER_ATTRIBUTE_BUFFER_ID, block.id);
    }
  }
  return CUDA_SUCCESS;
}

void* driver_function(const std::string& name) {
  const auto erased = [](auto function) { return reinterpret_cast<void*>(+function); };
  static const std::map<std::string, void*> functions{
      {"cuGetErrorString", erased([](CUresult, const char** text) { return give(text, "a driver error"); })},
      {"cuDeviceGet", erased([](CUdevice* device, int ordinal) { return give(device, ordinal); })},
      {"cuDeviceGetAttribute", erased([](int* value, CUdevice_attribute, CUdevice) { return give(value, 1); })},
      {"cuDeviceGetUuid", erased([](CUuuid* uuid, CUdevice device) { return give(uuid->bytes, 'a' + device); })},
      {"cuDevicePrimaryCtxRetain", erased([](CUcontext* context, CUdevice device) {
         return give(context, reinterpret_cast<CUcontext>(intptr_t{device} + 1));
       })},
      {"cuCtxGetDevice", erased([](CUdevice* device) {
         return cuda.contexts.empty() ? CUDA_ERROR_INVALID_CONTEXT : give(device, current_device());
       })},
      {"cuCtxPushCurrent", erased([](CUcontext context) {
         return give(&cuda.contexts.emplace_back(), reinterpret_cast<intptr_t>(context) - 1);
       })},
      {"cuCtxPopCurrent", erased([](CUcontext*) {
         cuda.contexts.pop_back();
         return CUDA_SUCCESS;
       })},
      {"cuPointerGetAttributes", erased(pointer_attributes)},
      {"cuMemGetHandleForAddressRange",
       erased([](void*, CUdeviceptr start, size_t bytes, CUmemRangeHandleType, unsigned long long) {
         return give(&cuda.exported_range, std::pair(start, bytes));
       })},
      {"cuStreamBatchMemOp",
       erased([](CUstream, unsigned, CUstreamBatchMemOpParams*, unsigned) { return CUDA_SUCCESS; })},
  };
  return functions.at(name);
}

template <class T, class Value>
cudaError_t answer(T* out, Value value, cudaError_t status = cudaSuccess) {
  *out = value;
  return status;
}

}  // namespace

// ---- Devices ----

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** out, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** out, unsigned long long,
                                    cudaDriverEntryPointQueryResult*) {
#endif
  return answer(out, driver_function(name));
}
const char* cudaGetErrorString(cudaError_t) { return "a runtime error"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 3); }
cudaError_t cudaGetDevice(int* device) { return answer(device, current_device()); }
cudaError_t cudaSetDevice(int device) { return answer(&cuda.contexts, std::vector{device}); }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int device) { return answer(value, 100 + device); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) { return answer(can, device + peer == 1); }
cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return cuda.peer_access.emplace(current_device(), peer).second ? unsafe_call() : cudaErrorPeerAccessAlreadyEnabled;
}

// ---- Memory ----

cudaError_t cudaMalloc(void** out, size_t bytes) {
  return answer(out, cuda.add_block(bytes, Kind::plain, current_device()), unsafe_call());
}
cudaError_t cudaFree(void*) { return unsafe_call(); }
cudaError_t cudaHostRegister(void*, size_t, unsigned) { return unsafe_call(); }
cudaError_t cudaHostGetDevicePointer(void** out, void* host, unsigned) { return answer(out, host); }
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t) { return cudaSuccess; }

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* out, void* base) {
  const Handle handle{getpid(), static_cast<std::byte*>(base)};
  if (cuda.blocks.at(handle.base).kind != Kind::plain) return cudaErrorInvalidValue;
  std::memcpy(out, &handle, sizeof handle);
  return unsafe_call();
}
cudaError_t cudaIpcOpenMemHandle(void** out, cudaIpcMemHandle_t opaque, unsigned) {
  Handle handle{};
  std::memcpy(&handle, &opaque, sizeof handle);
  if (handle.owner == getpid()) return cudaErrorDeviceUninitialized;
  *out = handle.base + ((current_device() + size_t{1}) << 40);
  return cuda.open_handles.insert(*out).second ? unsafe_call() : cudaErrorAlreadyMapped;
}
cudaError_t cudaIpcCloseMemHandle(void* view) {
  return cuda.open_handles.erase(view) == 1 ? unsafe_call() : cudaErrorInvalidValue;
}

// ---- Streams and graphs ----

cudaError_t cudaDeviceGetStreamPriorityRange(int*, int* highest) { return answer(highest, -5); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* out, unsigned, int) {
  return answer(out, reinterpret_cast<cudaStream_t>(intptr_t{++cuda.streams_created} << 8));
}
cudaError_t cudaStreamQuery(cudaStream_t stream) { return wait_on(stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return wait_on(stream); }
cudaError_t cudaLaunchKernel(const void*, dim3 grid, dim3, void** arguments, size_t, cudaStream_t) {
  ++cuda.launches;
  cuda.launch_device = current_device();
  cuda.launch_blocks = grid.x;
  return answer(&cuda.launch_argument, *static_cast<tutti::kernels::gpu::EntryArgument*>(arguments[0]));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  const bool was_relaxed = std::exchange(cuda.is_mode_relaxed, *mode == cudaStreamCaptureModeRelaxed);
  return answer(mode, was_relaxed ? cudaStreamCaptureModeRelaxed : cudaStreamCaptureModeGlobal);
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* out) {
  const bool is_captured = stream != nullptr && stream == cuda.captured_stream;
  return answer(out, is_captured ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* out, unsigned long long*,
                                     cudaGraph_t*, const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t*) {
  return cudaStreamIsCapturing(stream, out);
}
cudaError_t cudaUserObjectCreate(cudaUserObject_t*, void* user, cudaHostFn_t destroy, unsigned, unsigned) {
  return answer(&cuda.user_object, tutti::test::MockCuda::UserObject{destroy, user});
}
cudaError_t cudaGraphRetainUserObject(cudaGraph_t, cudaUserObject_t, unsigned, unsigned) {
  return cuda.graph_takes_objects ? cudaSuccess : cudaErrorMemoryAllocation;
}
cudaError_t cudaUserObjectRelease(cudaUserObject_t, unsigned) {
  cuda.user_object->destroy(cuda.user_object->user);
  return answer(&cuda.user_object, std::nullopt);
}
