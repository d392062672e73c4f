// One spelling for the runtimes of CUDA and HIP: GPU(Malloc) is cudaMalloc or hipMalloc. For modules only.
#pragma once

#if defined(__HIP_PLATFORM_AMD__)
#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>
#define GPU(name) hip##name
#define GPU_MULTIPROCESSOR_COUNT hipDeviceAttributeMultiprocessorCount
#define GPU_HIP_IS_AT_LEAST(major, minor) (HIP_VERSION >= (major)*10000000 + (minor)*100000)
// HIP 5.2 has none, and an executable graph holds them only in later versions.
#define GPU_HAS_USER_OBJECTS GPU_HIP_IS_AT_LEAST(6, 2)
// Earlier versions cannot tie a graph to an event outside it, although some declare the flags.
#define GPU_HAS_EVENT_NODES GPU_HIP_IS_AT_LEAST(7, 0)
#define GPU_GET_CAPTURE_INFO hipStreamGetCaptureInfo_v2
#else
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#define GPU_MULTIPROCESSOR_COUNT cudaDevAttrMultiProcessorCount
#define GPU_HAS_USER_OBJECTS 1
#define GPU_HAS_EVENT_NODES 1
#define GPU_GET_CAPTURE_INFO cudaStreamGetCaptureInfo
#endif

// CUDA 13 put an argument before the count in every call that takes or gives a graph's edges.
#if defined(CUDART_VERSION) && CUDART_VERSION >= 13000
#define GPU_EDGE_COUNT(count) nullptr, count
#else
#define GPU_EDGE_COUNT(count) count
#endif

using GpuStatus = GPU(Error_t);
using GpuStream = GPU(Stream_t);
using GpuNode = GPU(GraphNode_t);

// So that the application does not take the runtime's last error for its own.
inline void forget_last_error() { static_cast<void>(GPU(GetLastError)()); }

// Null for success.
inline const char* problem_of(GpuStatus status) {
  if (status == GPU(Success)) return nullptr;
  forget_last_error();
  return GPU(GetErrorString)(status);
}

// Where one error only says that all is well.
inline const char* problem_of(GpuStatus status, GpuStatus harmless) {
  const char* problem = problem_of(status);
  return status == harmless ? nullptr : problem;
}
