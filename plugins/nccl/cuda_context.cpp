#include "cuda_context.h"

#include <dlfcn.h>

namespace tutti::nccl {

CudaContext::CudaContext() {
  // Never closed, like the plugin.
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (driver == nullptr) return;
  get_current_ = reinterpret_cast<decltype(get_current_)>(dlsym(driver, "cuCtxGetCurrent"));
  set_current_ = reinterpret_cast<decltype(set_current_)>(dlsym(driver, "cuCtxSetCurrent"));
  if (get_current_ == nullptr || set_current_ == nullptr || get_current_(&handle_) != 0) handle_ = nullptr;
}

// A failure is left to the plugin, which says so if it needs the context.
CudaContext::Scope::Scope(const CudaContext& context) : context_(context) {
  if (context.handle_ == nullptr || context.get_current_(&before_) != 0 || before_ == context.handle_) return;
  has_switched_ = context.set_current_(context.handle_) == 0;
}

CudaContext::Scope::~Scope() {
  if (has_switched_) context_.set_current_(before_);
}

}  // namespace tutti::nccl
