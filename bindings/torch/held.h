// What an open call does about a program that changes a tensor's storage meanwhile.
#pragma once

#include <ATen/ATen.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/RefcountedDeleter.h>

#include "errors.h"

namespace tutti::pytorch {

// A view whose memory stays, even if the program gives the tensor other storage, or resizes or moves its storage.
inline at::Tensor held(const at::Tensor& tensor) {
  at::Tensor view = tensor.alias();
  const c10::Storage& storage = tensor.storage();
  const c10::DataPtr& memory = storage.data_ptr();
  // PyTorch knows shared, pinned and GPU memory by its deleter, so only the plain allocator's may be replaced.
  const bool can_share = memory.get() == memory.get_context() || memory.get_deleter() == &c10::refcounted_deleter;
  if (memory && can_share && storage.allocator() == c10::GetCPUAllocator())
    view.unsafeGetTensorImpl()->set_storage_keep_dtype(c10::newStorageImplFromRefcountedDataPtr(storage));
  return view;
}

// Storage that is freed wants no result, but one that has moved would lack it unnoticed.
class WatchedOutput {
 public:
  explicit WatchedOutput(const at::Tensor& tensor) : storage_(tensor.storage()), memory_(storage_.mutable_data()) {}

  void require_unmoved() const {
    if (storage_.nbytes() == 0 || storage_.data() == memory_) return;
    std::rethrow_exception(
        backend_error("A call's output was resized or moved to shared memory while the call was open, and so lacks "
                      "its result. Wait for the call first."));
  }

 private:
  c10::Storage storage_;
  const void* memory_;
};

}  // namespace tutti::pytorch
