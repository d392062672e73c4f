// A communicator of one rank in the machine's own NCCL, or RCCL, which the kit neither links nor carries.
#pragma once

#include <cstddef>
#include <string>

namespace tutti::gpu_kit {

class Nccl {
 public:
  // GPU_KIT_NCCL names the library's file. Without it the loader looks for the backend's.
  Nccl(const std::string& backend, int device, float factor);
  ~Nccl();
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  // Empty if the library can be used.
  const std::string& problem() const { return problem_; }
  int version() const { return version_; }

  // Of float32: a sum, or with `scales` a PreMulSum by the factor.
  void all_reduce(const void* in, void* out, size_t count, bool scales, void* stream) const;

 private:
  template <class... Arguments>
  bool call(const char* name, Arguments... arguments);

  std::string problem_;
  void* library_ = nullptr;
  int version_ = 0;
  void* communicator_ = nullptr;
  int scaled_sum_ = 0;
  int (*all_reduce_)(const void*, void*, size_t, int, int, void*, void*) = nullptr;
};

}  // namespace tutti::gpu_kit
