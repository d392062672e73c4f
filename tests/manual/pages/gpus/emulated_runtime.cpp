// The few functions of CUDA's runtime that docs/gpus.md needs, on the emulated device.
#include <cuda_runtime_api.h>
#include <tutti/tutti.h>

#include "device/test_driver.h"

extern "C" const tutti::test::TestDriver tutti_test_driver;

const char* cudaGetErrorString(cudaError_t /*error*/) { return "the emulated device refused a call"; }

cudaError_t cudaSetDevice(int device) {
  return tutti_device_set("cuda", device) == TUTTI_SUCCESS ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  *stream = static_cast<cudaStream_t>(tutti_test_driver.create_blocking_stream());
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = tutti_test_driver.allocate(bytes);
  return cudaSuccess;
}

// It follows only the default stream's work, so a program must wait for its other streams.
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (kind != cudaMemcpyHostToDevice && kind != cudaMemcpyDeviceToHost) return cudaErrorInvalidMemcpyDirection;
  (kind == cudaMemcpyHostToDevice ? tutti_test_driver.upload : tutti_test_driver.download)(nullptr, to, from, bytes);
  return cudaSuccess;
}
