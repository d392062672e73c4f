// The sum of sparse COO tensors on the host, as sparse embeddings need under DDP. It blocks, since the sizes of its
// later steps come from its first.
#pragma once

#include "collectives.h"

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

inline void all_reduce_sparse(const Peers& peers, Steps& steps, const at::Tensor& tensor, const c10d::ReduceOp& op) {
  if (!tensor.is_cpu() || op.op_ != c10d::ReduceOp::SUM) refuse("sparse tensors take only SUM, and only on the CPU.");
  const at::Tensor own = tensor.coalesce();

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
  tensor.copy_(at::_sparse_coo_tensor_unsafe(indices, values, own.sizes(), own.options()).coalesce());
}

}  // namespace tutti::pytorch
