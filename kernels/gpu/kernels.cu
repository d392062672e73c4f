// The kernels' entry points, for nvcc and hipcc.
#include "gpu/stages.h"
#include "gpu/team_collective.h"

// Lets a kernel take its argument's address without copying it to each thread's stack.
#if defined(__NVCC__)
#define TUTTI_IN_PLACE __grid_constant__
#else
#define TUTTI_IN_PLACE
#endif

namespace tutti::kernels::gpu {
namespace {

struct GpuBlock {
  static constexpr uint32_t kPausesBetweenLooks = 4096;

  __device__ uint32_t index() const { return blockIdx.x; }
  __device__ uint32_t count() const { return gridDim.x; }
  __device__ uint32_t lane() const { return threadIdx.x; }
  __device__ uint32_t lanes() const { return kBlockThreads; }
  __device__ bool any(bool holds) const { return __syncthreads_or(holds) != 0; }
  __device__ void pause() const {}
  template <class T>
  __device__ T* reach(T* pointer, size_t /*bytes*/) const {
    return pointer;
  }
};

__global__ void __launch_bounds__(kBlockThreads) stage_kernel(const TUTTI_IN_PLACE Leg leg) {
  __shared__ StageRoom room;
  run_stages(GpuBlock{}, room, leg);
}

__global__ void __launch_bounds__(kBlockThreads) team_kernel(const TUTTI_IN_PLACE TeamCall call) {
  __shared__ TeamRoom room;
  run_team(GpuBlock{}, room, call);
}

__global__ void __launch_bounds__(kBlockThreads) local_kernel(const TUTTI_IN_PLACE LocalWork work) {
  __shared__ LocalRoom room;
  run_local(GpuBlock{}, room, work);
}

}  // namespace

const void* kernel_address(Kernel kernel) {
  if (kernel == Kernel::stages) return reinterpret_cast<const void*>(&stage_kernel);
  return kernel == Kernel::team ? reinterpret_cast<const void*>(&team_kernel)
                                : reinterpret_cast<const void*>(&local_kernel);
}

}  // namespace tutti::kernels::gpu
