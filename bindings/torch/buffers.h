// The memory of one call. Tutti works on a tensor in place where it can, and otherwise on a contiguous copy.
#pragma once

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include <utility>
#include <vector>

#include "elements.h"
#include "held.h"

namespace tutti::pytorch {

using Tensors = std::vector<at::Tensor>;

template <typename List>
const typename List::value_type& only(const List& list) {
  if (list.size() != 1) refuse("a rank passes one tensor, not ", list.size(), ". Use a coalesced call for several.");
  return list[0];
}

inline void require_dense(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided) refuse("the layout ", tensor.layout(), " is not supported. Use to_dense().");
  if (tensor.is_quantized() || tensor.is_nested()) refuse("quantized and nested tensors are not supported.");
}

inline void require_writable(const at::Tensor& tensor) {
  require_dense(tensor);
  if (at::has_internal_overlap(tensor) == at::MemOverlap::Yes)
    refuse("the output's elements share memory, as after expand(). Use clone().");
}

// Whether its memory holds exactly its values, in order.
inline bool is_plain(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

class Buffers {
 public:
  // With a NULL stream the call ends before its tensors can, so plain ones cost no allocation.
  Buffers(at::Device device, tutti_stream_t stream) : device_(device), stream_(stream) {}

  tutti_stream_t stream() const { return stream_; }
  const Tensors& kept() const { return kept_; }

  const void* input(const at::Tensor& tensor) {
    admit(tensor);
    return is_plain(tensor) ? tensor.const_data_ptr() : scratch(tensor, tensor.sizes()).copy_(tensor).const_data_ptr();
  }

  void* output(const at::Tensor& tensor) {
    admit(tensor, /*is_written=*/true);
    return is_plain(tensor) ? tensor.mutable_data_ptr() : stand_in(tensor).mutable_data_ptr();
  }

  void* in_place(const at::Tensor& tensor) {
    admit(tensor, /*is_written=*/true);
    return is_plain(tensor) ? tensor.mutable_data_ptr() : stand_in(tensor).copy_(tensor).mutable_data_ptr();
  }

  // The tensors one after the other. The list is not empty.
  const void* joined_input(const Tensors& tensors) {
    return join(tensors, [](const at::Tensor& tensor, const at::Tensor& part) { part.copy_(tensor); });
  }

  void* joined_output(const Tensors& tensors) {
    return join(tensors, [&](const at::Tensor& tensor, const at::Tensor& part) {
      if (stream_ != nullptr) watched_.emplace_back(tensor);
      write_later(tensor, part);
    });
  }

  tutti_op_t use(const Operator& op) {
    if (op.factor().defined()) kept_.push_back(op.factor());
    return op.handle();
  }

  // Once the call has run.
  void write_back() const {
    for (const WatchedOutput& output : watched_) output.require_unmoved();
    if (write_backs_.empty()) return;
    const at::AutoDispatchBelowADInplaceOrView without_autograd;
    for (const auto& [to, from] : write_backs_) to.copy_(from);
  }

 private:
  void admit(const at::Tensor& tensor, bool is_written = false) {
    require_dense(tensor);
    if (tensor.device() != device_)
      refuse("it has tensors on ", device_, " and ", tensor.device(), ". Use one device.");
    if (stream_ == nullptr) return;
    if (is_written) watched_.emplace_back(tensor);
    kept_.push_back(held(tensor));
  }

  at::Tensor scratch(const at::Tensor& like, at::IntArrayRef sizes) {
    return kept_.emplace_back(at::empty(sizes, like.options()));
  }

  at::Tensor stand_in(const at::Tensor& tensor) {
    at::Tensor copy = scratch(tensor, tensor.sizes());
    write_later(tensor, copy);
    return copy;
  }

  void write_later(const at::Tensor& to, const at::Tensor& from) {
    require_writable(to);
    write_backs_.emplace_back(stream_ != nullptr ? held(to) : to, from);
  }

  template <typename Visit>
  void* join(const Tensors& tensors, Visit visit) {
    int64_t total = 0;
    for (const at::Tensor& tensor : tensors) {
      admit(tensor);
      total += tensor.numel();
    }
    const at::Tensor whole = scratch(tensors.front(), {total});
    int64_t offset = 0;
    for (const at::Tensor& tensor : tensors) {
      visit(tensor, whole.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
      offset += tensor.numel();
    }
    return whole.mutable_data_ptr();
  }

  at::Device device_;
  tutti_stream_t stream_;
  Tensors kept_;
  std::vector<WatchedOutput> watched_;
  std::vector<std::pair<at::Tensor, at::Tensor>> write_backs_;
};

}  // namespace tutti::pytorch
