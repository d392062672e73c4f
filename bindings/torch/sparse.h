// The sum of sparse COO tensors on the host, as sparse embeddings need under DDP. It blocks, since the sizes of its
// later steps come from its first.
#pragma once

#include <ATen/Dispatch.h>

#include "collectives.h"
#include "float_mode.h"

namespace tutti::pytorch {

inline Tensors gather_blocks(const Peers& peers, Steps& steps, const at::Tensor& own,
                             c10::function_ref<int64_t(int)> rows_of) {
  Tensors blocks;
  std::vector<int64_t> sizes = own.sizes().vec();
  for (int rank = 0; rank < peers.size; ++rank) {
    sizes[0] = rows_of(rank);
    blocks.push_back(at::empty(sizes, own.options()));
  }
  Buffers buffers(at::kCPU, nullptr);
  Collectives(peers, steps, buffers).all_gather(blocks, own);
  buffers.write_back();
  return blocks;
}

// Row i of `rows` goes into row places[i] of `sums`. All three are contiguous.
template <typename Number>
void sum_rows(const at::Tensor& sums, const at::Tensor& places, const at::Tensor& rows) {
  const DefaultFloatMode mode;
  const int64_t row_count = places.numel();
  const int64_t width = rows.numel() / row_count;
  const auto* place_of = places.const_data_ptr<int64_t>();
  const auto* in = rows.const_data_ptr<Number>();
  auto* out = sums.mutable_data_ptr<Number>();
  std::fill_n(out, sums.numel(), Number(-0.0F));  // The zero that changes no number, not even the other zero.
  for (int64_t row = 0; row < row_count; ++row, in += width) {
    Number* sum = out + place_of[row] * width;
    for (int64_t i = 0; i < width; ++i) sum[i] += in[i];
  }
}

// PyTorch's coalesce() adds through BLAS, whose threads each have a floating-point mode of their own.
inline at::Tensor coalesced(const at::Tensor& tensor) {
  if (tensor.is_coalesced() || tensor._nnz() < 2 || c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true))
    return tensor.coalesce();
  const at::Tensor indices = tensor._indices();
  at::Tensor keys = at::zeros({tensor._nnz()}, at::kLong);
  for (int64_t axis = 0; axis < tensor.sparse_dim(); ++axis) keys = keys * tensor.size(axis) + indices[axis];
  const auto unique = at::_unique(keys, /*sorted=*/true, /*return_inverse=*/true);
  const at::Tensor places = std::get<1>(unique).contiguous();

  const at::Tensor values = tensor._values().resolve_conj().resolve_neg().contiguous();
  std::vector<int64_t> sizes = values.sizes().vec();
  sizes[0] = std::get<0>(unique).numel();
  const at::Tensor sums = at::empty(sizes, values.options());
  const auto real = [](const at::Tensor& any) { return any.is_complex() ? at::view_as_real(any) : any; };
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, c10::toRealValueType(values.scalar_type()), "all_reduce",
                                  [&] { sum_rows<scalar_t>(real(sums), places, real(values)); });
  const at::Tensor kept = at::empty({tensor.sparse_dim(), sizes[0]}, at::kLong).index_copy_(1, places, indices);
  return at::_sparse_coo_tensor_unsafe(kept, sums, tensor.sizes(), tensor.options(), /*is_coalesced=*/true);
}

inline void all_reduce_sparse(const Peers& peers, Steps& steps, const at::Tensor& tensor, const c10d::ReduceOp& op) {
  if (!tensor.is_cpu() || op.op_ != c10d::ReduceOp::SUM) refuse("sparse tensors take only SUM, and only on the CPU.");
  const at::Tensor own = coalesced(tensor);

  std::vector<int64_t> numbers{own._nnz(), own.sparse_dim()};
  numbers.insert(numbers.end(), own.sizes().begin(), own.sizes().end());
  const Tensors shapes =
      gather_blocks(peers, steps, at::tensor(numbers, at::kLong), [&](int) { return std::ssize(numbers); });
  for (int rank = 0; rank < peers.size; ++rank) {
    if (!shapes[rank].slice(0, 1).equal(shapes[peers.rank].slice(0, 1)))
      refuse("rank ", rank, " has a sparse tensor of another shape than ", own.sizes(), ".");
  }

  const auto entries_of = [&](int rank) { return shapes[rank][0].item<int64_t>(); };
  const at::Tensor indices = at::cat(gather_blocks(peers, steps, own._indices().t(), entries_of)).t().contiguous();
  const Tensors blocks = gather_blocks(peers, steps, own._values(), entries_of);
  steps.end();
  const at::Tensor values = at::cat(blocks);
  const at::Tensor sum = coalesced(at::_sparse_coo_tensor_unsafe(indices, values, own.sizes(), own.options()));
  // PyTorch passes a complex tensor as a real view, which shares nothing with it once it has other entries.
  if (tensor.is_view() && !tensor.is_complex() && tensor._base().is_complex() && tensor._base().is_sparse())
    at::Tensor(tensor._base()).copy_(at::view_as_complex(sum));
  tensor.copy_(sum);
}

}  // namespace tutti::pytorch
