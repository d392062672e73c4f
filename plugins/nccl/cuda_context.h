// NCCL calls a plugin only from threads that have the rank's CUDA context, and plugins rely on it: on EFA,
// aws-ofi-nccl allocates GPU memory for each endpoint. The adapter's and the runtime's threads have none of their own.
// It never loads or initialises CUDA. Any thread may call.
#pragma once

namespace tutti::nccl {

class CudaContext {
 public:
  // The calling thread's, if it has one.
  CudaContext();

  // Makes it current on this thread, and then puts back what was.
  class Scope {
   public:
    explicit Scope(const CudaContext& context);
    ~Scope();
    Scope(const Scope&) = delete;

   private:
    const CudaContext& context_;
    void* before_ = nullptr;
    bool has_switched_ = false;
  };

 private:
  int (*get_current_)(void**) = nullptr;
  int (*set_current_)(void*) = nullptr;
  void* handle_ = nullptr;
};

}  // namespace tutti::nccl
