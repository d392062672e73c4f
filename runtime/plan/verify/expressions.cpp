#include "plan/verify/expressions.h"

#include <algorithm>

namespace tutti::plan {

int Expressions::combine(std::span<const int> operands) {
  int& slot = slot_of(operands);
  if (slot != empty_slot) return slot;
  const int added = slot = ranks_ + static_cast<int>(reductions_.size());
  Reduction reduction{0, first_rank(operands[0]), static_cast<uint32_t>(operands_.size()),
                      static_cast<uint32_t>(operands.size())};
  for (const int operand : operands) reduction.terms += terms(operand);
  reductions_.push_back(reduction);
  operands_.insert(operands_.end(), operands.begin(), operands.end());
  if (2 * reductions_.size() > slots_.size()) {
    slots_.assign(4 * slots_.size(), empty_slot);
    for (int expression = ranks_; expression <= added; ++expression) slot_of(this->operands(expression)) = expression;
  }
  return added;
}

std::span<const int> Expressions::operands(int expression) const {
  if (is_input(expression)) return {};
  const Reduction& reduction = reductions_[expression - ranks_];
  return std::span(operands_).subspan(reduction.first_operand, reduction.operand_count);
}

std::vector<int> Expressions::contributions(int expression) const {
  std::vector<int> count_of_rank(ranks_), unvisited{expression};
  while (!unvisited.empty()) {
    const int next = unvisited.back();
    unvisited.pop_back();
    if (is_input(next)) ++count_of_rank[next];
    for (const int operand : operands(next)) unvisited.push_back(operand);
  }
  return count_of_rank;
}

int& Expressions::slot_of(std::span<const int> operands) {
  uint64_t hash = 0;
  for (const int operand : operands) hash = (hash + static_cast<uint64_t>(operand) + 1) * 0x9e3779b97f4a7c15;
  for (size_t index = hash >> 32;; ++index) {
    int& slot = slots_[index & (slots_.size() - 1)];
    if (slot == empty_slot) return slot;
    const std::span<const int> held = this->operands(slot);
    if (std::equal(held.begin(), held.end(), operands.begin(), operands.end())) return slot;
  }
}

}  // namespace tutti::plan
