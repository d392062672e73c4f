// What an open call does about a program that changes a tensor's storage meanwhile.
#pragma once

#include <ATen/ATen.h>
#include <c10/core/CPUAllocator.h>

#include <memory>
#include <mutex>

#include "errors.h"

namespace tutti::pytorch {

// One of several owners of some memory. PyTorch's own RefcountedDeleter frees twice where two threads let go at once.
using Share = std::shared_ptr<c10::DataPtr>;

inline void release_share(void* share) { delete static_cast<Share*>(share); }
inline c10::DataPtr as_data_ptr(void* data, Share share) {
  return {data, new Share(std::move(share)), &release_share, at::kCPU};
}

// Null where the storage cannot share its memory.
inline Share share_of(const c10::Storage& storage) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const c10::DataPtr& memory = storage.data_ptr();
  if (memory.get_deleter() == &release_share) return *static_cast<Share*>(memory.get_context());
  // PyTorch knows shared, pinned and GPU memory by its deleter, so only the plain allocator's may be replaced.
  if (memory.get() == nullptr || memory.get() != memory.get_context() || storage.allocator() != c10::GetCPUAllocator())
    return nullptr;
  Share share = std::make_shared<c10::DataPtr>();
  *share = storage.set_data_ptr(as_data_ptr(memory.get(), share));
  return share;
}

// A view whose memory stays, even if the program gives the tensor other storage, or resizes or moves its storage.
// PyTorch's private _lazy_clone refuses storage that was held in this way.
inline at::Tensor held(const at::Tensor& tensor) {
  at::Tensor view = tensor.alias();
  if (const Share share = share_of(tensor.storage())) {
    view.unsafeGetTensorImpl()->set_storage_keep_dtype(
        {c10::Storage::use_byte_size_t(), tensor.storage().nbytes(), as_data_ptr(share->get(), share)});
  }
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
