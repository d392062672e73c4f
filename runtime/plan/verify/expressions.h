// The ways in which ranks' inputs have been combined. Equal expressions have equal numbers, and the number of a rank's
// own input is the rank. They say nothing of chunks, so all chunks that take the same way share them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tutti::plan {

class Expressions {
 public:
  explicit Expressions(int ranks) : ranks_(ranks), slots_(64, empty_slot) {}

  // One reduction over the operands, in their order.
  int combine(std::span<const int> operands);
  bool is_input(int expression) const { return expression < ranks_; }
  uint32_t terms(int expression) const { return is_input(expression) ? 1 : reductions_[expression - ranks_].terms; }
  // The rank whose input is its leftmost term.
  int first_rank(int expression) const {
    return is_input(expression) ? expression : reductions_[expression - ranks_].first_rank;
  }
  // None for an input.
  std::span<const int> operands(int expression) const;
  // How often it holds each rank's input.
  std::vector<int> contributions(int expression) const;

 private:
  static constexpr int empty_slot = -1;

  struct Reduction {
    uint32_t terms;
    int first_rank;
    uint32_t first_operand;
    uint32_t operand_count;
  };

  // Where the expression is in the hash table, or belongs.
  int& slot_of(std::span<const int> operands);

  int ranks_;
  std::vector<Reduction> reductions_;
  std::vector<int> operands_;
  std::vector<int> slots_;
};

}  // namespace tutti::plan
