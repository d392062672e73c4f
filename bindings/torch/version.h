// All that differs between the PyTorch versions for which the backend is built.
#pragma once

#include <c10/core/StreamGuard.h>
#include <dlfcn.h>
#include <torch/csrc/api/include/torch/version.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#define TUTTI_TORCH_IS_AT_LEAST(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

namespace tutti::pytorch {

#if TUTTI_TORCH_IS_AT_LEAST(13)
using PremulFactor = c10d::PreMulSumSupplement;
#else
using PremulFactor = c10d::NCCLPreMulSumSupplement;
#endif

#if TUTTI_TORCH_IS_AT_LEAST(11)

inline std::string description_in(const c10d::Backend::Options& options) { return options.group_desc; }
inline void* native_handle(const c10::Stream& stream) { return stream.native_handle(); }

#else

inline std::string description_in(const c10d::Backend::Options&) { return "undefined"; }

// Only PyTorch's C interface gives it without a GPU toolkit's headers.
inline void* native_handle(const c10::Stream& stream) {
  const c10::StreamGuard on_stream(stream);
  for (const char* name : {"libtorch_cuda.so", "libtorch_hip.so"}) {
    void* library = stream.device().is_cuda() ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    void* getter = library != nullptr ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr;
    void* handle = nullptr;
    if (getter != nullptr &&
        reinterpret_cast<int32_t (*)(int32_t, void**)>(getter)(stream.device_index(), &handle) == 0)
      return handle;
  }
  C10_THROW_ERROR(ValueError, c10::str("Tutti needs PyTorch 2.11 or newer for tensors on ", stream.device(), "."));
}

#endif

}  // namespace tutti::pytorch
