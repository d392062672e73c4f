#include "gpu_kit/nccl.h"

#include <dlfcn.h>

#include <cstdlib>

#include "gpu_kit/rig.h"

namespace tutti::gpu_kit {
namespace {

// The values of NCCL's enumerations.
constexpr int nccl_sum = 0;
constexpr int nccl_float32 = 7;
constexpr int nccl_scalar_on_host = 1;

}  // namespace

template <class... Arguments>
bool Nccl::call(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
  if (function == nullptr) {
    problem_ = std::string("the library has no ") + name;
  } else if (const int result = function(arguments...); result != 0) {
    problem_ = std::string(name) + " gave error " + std::to_string(result) + ". NCCL_DEBUG=WARN shows why";
  }
  return problem_.empty();
}

Nccl::Nccl(const std::string& backend, int device, float factor) {
  const char* file = std::getenv("GPU_KIT_NCCL");
  if (file == nullptr && backend == "emulated") {
    problem_ = "the emulated device has no NCCL";
    return;
  }
  // One rank needs no network.
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  library_ = dlopen(file != nullptr ? file : backend == "hip" ? "librccl.so.1" : "libnccl.so.2", RTLD_NOW);
  if (library_ == nullptr) {
    problem_ = std::string(dlerror()) + ". Set GPU_KIT_NCCL to the library's file";
    return;
  }
  if (call("ncclGetVersion", &version_) && call("ncclCommInitAll", &communicator_, 1, &device) &&
      call("ncclRedOpCreatePreMulSum", &scaled_sum_, &factor, nccl_float32, nccl_scalar_on_host, communicator_)) {
    all_reduce_ = reinterpret_cast<decltype(all_reduce_)>(dlsym(library_, "ncclAllReduce"));
    if (all_reduce_ == nullptr) problem_ = "the library has no ncclAllReduce";
  }
}

Nccl::~Nccl() {
  if (problem_.empty()) call("ncclCommDestroy", communicator_);
}

void Nccl::all_reduce(const void* in, void* out, size_t count, bool scales, void* stream) const {
  const int result = all_reduce_(in, out, count, nccl_float32, scales ? scaled_sum_ : nccl_sum, communicator_, stream);
  if (result != 0) give_up("ncclAllReduce gave error " + std::to_string(result));
}

}  // namespace tutti::gpu_kit
