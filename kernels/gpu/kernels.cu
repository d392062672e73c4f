// The kernels' entry point, for nvcc and hipcc.
#include "gpu/entry.h"
#include "gpu/run.h"

// Either way the kernel reads its argument where the launch put it, and not from a copy on each thread's stack.
#if defined(__NVCC__)
#define TUTTI_PARAMETER const __grid_constant__ Argument parameter
#define TUTTI_ARGUMENT parameter
#else
#define TUTTI_PARAMETER Argument
#define TUTTI_ARGUMENT *(const Argument*)__builtin_amdgcn_kernarg_segment_ptr()
#endif

namespace tutti::kernels::gpu {
namespace {

struct GpuBlock {
  static constexpr uint32_t pauses_between_looks = 4096;

  __device__ uint32_t index() const { return blockIdx.x; }
  __device__ uint32_t count() const { return gridDim.x; }
  __device__ uint32_t lane() const { return threadIdx.x; }
  __device__ uint32_t lanes() const { return block_threads; }
  __device__ bool any(bool holds) const { return __syncthreads_or(holds) != 0; }
  __device__ void pause() const {}
  __device__ uint64_t nanoseconds() const {
#if defined(__NVCC__)
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
#elif !defined(__HIP_DEVICE_COMPILE__)
    return 0;  // The host's pass, which has no such clock and never runs this.
#elif defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__)
    return static_cast<uint64_t>(wall_clock64()) * 40;  // It ticks at 25 MHz,
#else
    return static_cast<uint64_t>(wall_clock64()) * 10;  // and on later GPUs at 100 MHz.
#endif
  }
  template <class T>
  __device__ T* reach(T* pointer, size_t /*bytes*/) const {
    return pointer;
  }
};

}  // namespace

__global__ void __launch_bounds__(block_threads, 1) enter_kernel(TUTTI_PARAMETER) {
  __shared__ Room room;
  run_kernel(GpuBlock{}, room, TUTTI_ARGUMENT);
}

const void* entry_point() { return reinterpret_cast<const void*>(&enter_kernel); }

}  // namespace tutti::kernels::gpu
