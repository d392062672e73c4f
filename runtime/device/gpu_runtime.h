// One spelling for the runtimes of CUDA and HIP: GPU(Malloc) is cudaMalloc or hipMalloc. For modules only.
#pragma once

#if defined(__HIP_PLATFORM_AMD__)
#include <hip/hip_runtime_api.h>
#define GPU(name) hip##name
#define GPU_MULTIPROCESSOR_COUNT hipDeviceAttributeMultiprocessorCount
using GpuPointerAttributes = hipPointerAttribute_t;
#else
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#define GPU_MULTIPROCESSOR_COUNT cudaDevAttrMultiProcessorCount
using GpuPointerAttributes = cudaPointerAttributes;
#endif

using GpuStatus = GPU(Error_t);
using GpuStream = GPU(Stream_t);

// Null for success. The runtime's last error is cleared, so that the application does not take it for its own.
inline const char* problem_of(GpuStatus status) {
  if (status == GPU(Success)) return nullptr;
  static_cast<void>(GPU(GetLastError)());
  return GPU(GetErrorString)(status);
}
