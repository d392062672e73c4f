#include <cstdio>
#include <utility>

#include "mock_cuda.h"

namespace tutti::test {

MockCuda cuda;

cudaError_t MockCuda::unsafe_call() {
  if (open_captures == 0 || is_mode_relaxed) return cudaSuccess;
  is_capture_ruined = true;
  return cudaErrorStreamCaptureUnsupported;
}

namespace {

CUresult device_attribute(int* value, CUdevice_attribute name, CUdevice device) {
  switch (name) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return give(value, 1);
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      return give(value, device != 2);
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      return give(value, device == 0);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

void* driver_function(const std::string& name) {
  static const std::map<std::string, void*> functions{
      {"cuGetErrorString", erased([](CUresult, const char** text) { return give(text, "a driver error"); })},
      {"cuDeviceGet", erased([](CUdevice* device, int ordinal) { return give(device, ordinal); })},
      {"cuDeviceGetAttribute", erased(device_attribute)},
      {"cuDeviceGetUuid", erased([](CUuuid* uuid, CUdevice device) { return give(uuid->bytes, 'a' + device); })},
      {"cuDevicePrimaryCtxRetain", erased([](CUcontext* context, CUdevice device) {
         return give(context, reinterpret_cast<CUcontext>(intptr_t{device} + 1));
       })},
      {"cuCtxGetDevice", erased([](CUdevice* device) {
         return cuda.contexts.empty() ? CUDA_ERROR_INVALID_CONTEXT : give(device, cuda.current_device());
       })},
      {"cuCtxPushCurrent", erased([](CUcontext context) {
         return give(&cuda.contexts.emplace_back(), reinterpret_cast<intptr_t>(context) - 1);
       })},
      {"cuCtxPopCurrent", erased([](CUcontext*) {
         cuda.contexts.pop_back();
         return CUDA_SUCCESS;
       })},
  };
  return functions.contains(name) ? functions.at(name) : MockCuda::memory_function(name);
}

}  // namespace
}  // namespace tutti::test

using tutti::test::answer;
using tutti::test::cuda;

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** out, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** out, unsigned long long,
                                    cudaDriverEntryPointQueryResult*) {
#endif
  return answer(out, tutti::test::driver_function(name));
}
const char* cudaGetErrorString(cudaError_t) { return "a runtime error"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, cuda.visible_devices); }
cudaError_t cudaGetDevice(int* device) { return answer(device, cuda.current_device()); }
cudaError_t cudaSetDevice(int device) { return answer(&cuda.contexts, std::vector{device}); }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int device) { return answer(value, 100 + device); }
cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  std::snprintf(text, length, "0000:%X:00.0", 0x3a + device);
  return cudaSuccess;
}
cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) { return answer(can, cuda.has_link(device, peer)); }
cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  if (!cuda.has_link(cuda.current_device(), peer)) return cudaErrorInvalidDevice;
  const bool is_new = cuda.peer_access.emplace(cuda.current_device(), peer).second;
  return is_new ? cuda.unsafe_call() : cudaErrorPeerAccessAlreadyEnabled;
}
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  const bool was_relaxed = std::exchange(cuda.is_mode_relaxed, *mode == cudaStreamCaptureModeRelaxed);
  return answer(mode, was_relaxed ? cudaStreamCaptureModeRelaxed : cudaStreamCaptureModeGlobal);
}
