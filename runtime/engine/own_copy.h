// A long copy within a rank, made in pieces beside the transfers of its round. In one go it would keep the peers
// waiting for this rank's next slices.
#pragma once

#include <algorithm>
#include <cstddef>

#include "cpu/copy.h"

namespace tutti {

class OwnCopy {
 public:
  // About as long as a slice takes through shared memory.
  static constexpr size_t piece_bytes = 32 << 10;

  // Any earlier one is finished first.
  void begin(std::byte* to, const std::byte* from, size_t bytes) {
    finish();
    to_ = to;
    from_ = from;
    left_ = whole_ = bytes;
  }
  // `left_to_move` is of a transfer, which often has the same source. False where it has copied nothing.
  bool keep_up(size_t left_to_move, bool is_idle) {
    const size_t lag = left_ - std::min(left_, left_to_move + longest_lag_bytes);
    if (left_ == 0 || (lag == 0 && !is_idle)) return false;
    advance(std::clamp(lag, piece_bytes, longest_lag_bytes));
    return true;
  }
  void finish() {
    if (left_ != 0) advance(left_);
  }

 private:
  // So far behind, the source is still in the private cache.
  static constexpr size_t longest_lag_bytes = 256 << 10;

  void advance(size_t most_bytes) {
    const size_t bytes = std::min(left_, most_bytes);
    kernels::copy_piece(to_, from_, bytes, whole_);
    to_ += bytes;
    from_ += bytes;
    left_ -= bytes;
  }

  std::byte* to_;
  const std::byte* from_;
  size_t left_ = 0;
  size_t whole_;
};

}  // namespace tutti
