// Runs checks on each SIMD target that this CPU supports.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "cpu/reduce.h"
#include "kernels/reference.h"

namespace tutti::kernels {

// For each target that the kernels were built for, a mask of Highway's that makes it the best one.
inline std::vector<int64_t> target_masks() {
  std::vector<int64_t> masks;
  std::set<std::string> names;
  for (int64_t mask = hwy::SupportedTargets(); mask != 0; mask &= mask - 1) {
    hwy::SetSupportedTargetsForTest(mask);
    if (names.insert(simd_target()).second) masks.push_back(mask);
  }
  hwy::SetSupportedTargetsForTest(0);
  return masks;
}

inline void on_each_target(const std::function<void()>& check) {
  static const std::vector<int64_t> masks = target_masks();
  for (const int64_t mask : masks) {
    hwy::SetSupportedTargetsForTest(mask);
    SCOPED_TRACE(simd_target());
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

// Reduces whole buffers that hold one term each, and compares bits.
inline void expect_reduction(tutti_type_t type, tutti_op_t op, const std::vector<reference::Bytes>& inputs,
                             const reference::Bytes& expected) {
  std::vector<Operand> operands;
  for (const auto& input : inputs) operands.push_back({input.data(), 1});
  const size_t count = expected.size() / reference::element_bytes(type);
  on_each_target([&] {
    reference::Bytes out(expected.size(), 0xa5);
    find_reduce(type, op)(out.data(), operands, count, operands.size());
    EXPECT_EQ(reference::difference(type, out.data(), expected.data(), count), "")
        << reference::op_name(op) << " of " << operands.size();
  });
}

}  // namespace tutti::kernels
