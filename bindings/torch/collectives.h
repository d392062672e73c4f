// Each collective on tensors as a call of Tutti's. All checks come before the call, so a refused one sends nothing.
#pragma once

#include <algorithm>
#include <functional>

#include "buffers.h"
#include "steps.h"

namespace tutti::pytorch {

class Collectives {
 public:
  Collectives(const Peers& peers, Steps& steps, Buffers& buffers)
      : peers_(peers), steps_(steps), buffers_(buffers), group_(peers.group), stream_(buffers.stream()) {}

  void barrier() { steps_.check(tutti_barrier(group_, stream_)); }

  void broadcast(const at::Tensor& tensor, int64_t given_root) {
    const int root = peers_.checked_rank("root", given_root);
    const Elements elements(tensor);
    // In place, the root only reads.
    void* data = root == peers_.rank ? const_cast<void*>(buffers_.input(tensor)) : buffers_.output(tensor);
    steps_.check(tutti_broadcast(data, data, elements.count(tensor), elements.type, root, group_, stream_));
  }

  void all_reduce(const at::Tensor& tensor, const c10d::ReduceOp& given_op) {
    const Operator op(given_op, tensor);
    const Elements elements(tensor);
    void* data = buffers_.in_place(tensor);
    steps_.check(
        tutti_all_reduce(data, data, elements.count(tensor), elements.type, buffers_.use(op), group_, stream_));
  }

  void reduce(const at::Tensor& tensor, const c10d::ReduceOp& given_op, int64_t given_root) {
    const int root = peers_.checked_rank("root", given_root);
    const Operator op(given_op, tensor);
    const Elements elements(tensor);
    void* out = root == peers_.rank ? buffers_.in_place(tensor) : nullptr;
    const void* in = root == peers_.rank ? out : buffers_.input(tensor);
    steps_.check(tutti_reduce(in, out, elements.count(tensor), elements.type, buffers_.use(op), root, group_, stream_));
  }

  void all_gather(const at::Tensor& output, const at::Tensor& input) {
    require_whole("output", output, input);
    const Elements elements(input);
    const void* in = buffers_.input(input);
    steps_.check(tutti_all_gather(in, buffers_.output(output), elements.count(input), elements.type, group_, stream_));
  }

  void all_gather(const Tensors& outputs, const at::Tensor& input) {
    const Counts counts = counts_of("output", outputs, input);
    const tutti_type_t type = Elements(input).type;
    const void* in = buffers_.input(input);
    void* out = buffers_.joined_output(outputs);
    steps_.check(is_even(counts) ? tutti_all_gather(in, out, counts[0], type, group_, stream_)
                                 : tutti_all_gather_v(in, out, counts.data(), nullptr, type, group_, stream_));
  }

  void reduce_scatter(const at::Tensor& output, const at::Tensor& input, const c10d::ReduceOp& given_op) {
    require_whole("input", input, output);
    const Operator op(given_op, input);
    const Elements elements(input);
    const void* in = buffers_.input(input);
    void* out = buffers_.output(output);
    steps_.check(
        tutti_reduce_scatter(in, out, elements.count(output), elements.type, buffers_.use(op), group_, stream_));
  }

  void reduce_scatter(const at::Tensor& output, const Tensors& inputs, const c10d::ReduceOp& given_op) {
    const Counts counts = counts_of("input", inputs, output);
    const Operator op(given_op, output);
    const tutti_type_t type = Elements(output).type;
    const void* in = buffers_.joined_input(inputs);
    void* out = buffers_.output(output);
    steps_.check(is_even(counts) ? tutti_reduce_scatter(in, out, counts[0], type, buffers_.use(op), group_, stream_)
                                 : tutti_reduce_scatter_v(in, out, counts.data(), nullptr, type, buffers_.use(op),
                                                          group_, stream_));
  }

  // Only the root uses the side that has a block for each rank.
  void gather(const at::Tensor& output, const at::Tensor& input, int64_t root) {
    if (is_root(root)) require_whole("output", output, input);
    gather_into(is_root(root) ? buffers_.output(output) : nullptr, input, root);
  }

  void gather(const Tensors& outputs, const at::Tensor& input, int64_t root) {
    if (is_root(root)) require_even("output", outputs, input);
    gather_into(is_root(root) ? buffers_.joined_output(outputs) : nullptr, input, root);
  }

  void scatter(const at::Tensor& output, const Tensors& inputs, int64_t root) {
    if (is_root(root)) require_even("input", inputs, output);
    const Elements elements(output);
    const void* in = is_root(root) ? buffers_.joined_input(inputs) : nullptr;
    void* out = buffers_.output(output);
    steps_.check(
        tutti_scatter(in, out, elements.count(output), elements.type, static_cast<int>(root), group_, stream_));
  }

  void all_to_all(const at::Tensor& output, const at::Tensor& input, at::IntArrayRef output_rows,
                  at::IntArrayRef input_rows) {
    require_same_type(output, input);
    const Counts out_counts = counts_of_rows("output", output, output_rows);
    const Counts in_counts = counts_of_rows("input", input, input_rows);
    const bool is_split_evenly = output_rows.empty() && input_rows.empty();
    if (is_split_evenly) require_same_size("output", output, input);
    const tutti_type_t type = Elements(input).type;
    const void* in = buffers_.input(input);
    void* out = buffers_.output(output);
    steps_.check(is_split_evenly ? tutti_all_to_all(in, out, in_counts[0], type, group_, stream_)
                                 : tutti_all_to_all_v(in, in_counts.data(), nullptr, out, out_counts.data(), nullptr,
                                                      type, group_, stream_));
  }

  void all_to_all(const Tensors& outputs, const Tensors& inputs) {
    require_one_each("input", inputs);
    const at::Tensor& own = inputs[peers_.rank];
    const Counts in_counts = counts_of("input", inputs, own);
    const Counts out_counts = counts_of("output", outputs, own);
    const void* in = buffers_.joined_input(inputs);
    void* out = buffers_.joined_output(outputs);
    steps_.check(tutti_all_to_all_v(in, in_counts.data(), nullptr, out, out_counts.data(), nullptr, Elements(own).type,
                                    group_, stream_));
  }

 private:
  using Counts = c10::SmallVector<size_t, 16>;

  static bool is_even(const Counts& counts) {
    return std::adjacent_find(counts.begin(), counts.end(), std::not_equal_to()) == counts.end();
  }

  static void require_same_type(const at::Tensor& first, const at::Tensor& second) {
    if (first.scalar_type() != second.scalar_type())
      refuse("it has tensors of type ", first.scalar_type(), " and ", second.scalar_type(), ". Use one type.");
  }

  static void require_same_size(const char* role, const at::Tensor& given, const at::Tensor& model) {
    if (given.numel() != model.numel())
      refuse("an ", role, " has ", given.numel(), " elements, but needs ", model.numel(), ".");
  }

  bool is_root(int64_t root) const { return peers_.checked_rank("root", root) == peers_.rank; }

  void require_whole(const char* role, const at::Tensor& whole, const at::Tensor& block) const {
    require_same_type(whole, block);
    if (whole.numel() != block.numel() * peers_.size) {
      refuse("the ", role, " has ", whole.numel(), " elements, but needs ", block.numel(), " for each of the ",
             peers_.size, " ranks.");
    }
  }

  void require_one_each(const char* role, const Tensors& blocks) const {
    if (std::ssize(blocks) != peers_.size)
      refuse("the ", role, " list has ", blocks.size(), " tensors, but needs one for each of ", peers_.size, " ranks.");
  }

  void require_even(const char* role, const Tensors& blocks, const at::Tensor& own) const {
    require_one_each(role, blocks);
    for (const at::Tensor& block : blocks) {
      require_same_type(block, own);
      require_same_size(role, block, own);
    }
  }

  Counts counts_of(const char* role, const Tensors& blocks, const at::Tensor& own) const {
    require_one_each(role, blocks);
    require_same_size(role, blocks[peers_.rank], own);
    Counts counts;
    for (const at::Tensor& block : blocks) {
      require_same_type(block, own);
      counts.push_back(Elements(own).count(block));
    }
    return counts;
  }

  // No rows mean the same number for each rank.
  Counts counts_of_rows(const char* role, const at::Tensor& tensor, at::IntArrayRef rows) const {
    if (tensor.dim() == 0) refuse("the ", role, " is a scalar, which has no rows to split.");
    const int64_t total = tensor.size(0);
    const Elements elements(tensor);
    if (rows.empty()) {
      if (total % peers_.size != 0)
        refuse(peers_.size, " ranks cannot share the ", role, "'s ", total, " rows evenly.");
      return Counts(peers_.size, elements.count(tensor) / peers_.size);
    }
    const bool are_in_range = std::all_of(rows.begin(), rows.end(), [&](int64_t n) { return n >= 0 && n <= total; });
    if (std::ssize(rows) != peers_.size || !are_in_range || c10::sum_integers(rows) != total)
      refuse("the split sizes ", rows, " do not share the ", role, "'s ", total, " rows among ", peers_.size,
             " ranks.");
    Counts counts;
    for (const int64_t count : rows) counts.push_back(count == 0 ? 0 : elements.count(tensor.numel() / total * count));
    return counts;
  }

  void gather_into(void* out, const at::Tensor& input, int64_t root) {
    const Elements elements(input);
    steps_.check(tutti_gather(buffers_.input(input), out, elements.count(input), elements.type, static_cast<int>(root),
                              group_, stream_));
  }

  const Peers& peers_;
  Steps& steps_;
  Buffers& buffers_;
  tutti_group_t group_;
  tutti_stream_t stream_;
};

}  // namespace tutti::pytorch
