// Every type and operator against the reference, in every shape that takes a different path.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "kernels/simd_targets.h"

namespace tutti::kernels {
namespace {

using reference::Bytes;

struct Case {
  tutti_type_t type;
  tutti_op_t op;
};

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (tutti_type_t type = 0; type < TUTTI_TYPE_COUNT; ++type) {
    for (tutti_op_t op = 0; op < TUTTI_OP_COUNT; ++op) {
      if (reference::applies(type, op)) cases.push_back({type, op});
    }
  }
  return cases;
}

class Reduction : public testing::TestWithParam<Case> {
 protected:
  std::vector<Bytes> random_inputs(size_t operand_count, size_t count) {
    std::vector<Bytes> inputs(operand_count);
    // With more wild values, nearly every result would be NaN.
    for (Bytes& input : inputs) input = reference::random_elements(type, count, random, 2 * operand_count);
    return inputs;
  }

  const tutti_type_t type = GetParam().type;
  const tutti_op_t op = GetParam().op;
  const size_t size = reference::element_bytes(type);
  std::mt19937_64 random{static_cast<uint64_t>(type * TUTTI_OP_COUNT + op)};
};

TEST_P(Reduction, FollowsTheFixedTree) {
  for (const size_t operand_count : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 23, 33}) {
    const auto inputs = random_inputs(operand_count, 301);
    expect_reduction(type, op, inputs, reference::reduce(type, op, inputs));
  }
}

TEST_P(Reduction, TakesThousandsOfOperands) {
  const auto inputs = random_inputs(4099, 7);
  expect_reduction(type, op, inputs, reference::reduce(type, op, inputs));
}

TEST_P(Reduction, TakesAnyLengthAndAlignmentAndWritesNothingElse) {
  constexpr size_t longest_count = 270, margin = 64;
  for (const size_t operand_count : {1, 2, 3}) {
    auto inputs = random_inputs(operand_count, longest_count);
    const Bytes expected = reference::reduce(type, op, inputs);
    std::vector<Operand> operands;
    for (Bytes& input : inputs) {
      const size_t offset = random() % margin;
      input.insert(input.begin(), offset, 0);
      operands.push_back({&input[offset], 1});
    }
    on_each_target([&] {
      for (size_t count = 0; count <= longest_count; ++count) {
        const size_t offset = random() % margin;
        Bytes out(count * size + 2 * margin, 0xa5), wanted = out;
        std::copy_n(expected.begin(), count * size, wanted.begin() + offset);
        find_reduce(type, op)(&out[offset], operands, count, operand_count);
        ASSERT_TRUE(out == wanted) << operand_count << " operands of " << count << " elements "
                                   << reference::difference(type, &out[offset], expected.data(), count);
      }
    });
  }
}

TEST_P(Reduction, ReadsNothingBeyondItsOperands) {
  const size_t page = sysconf(_SC_PAGESIZE);
  void* pages = mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  uint8_t* end = static_cast<uint8_t*>(pages) + page;
  ASSERT_EQ(mprotect(end, page, PROT_NONE), 0);
  for (const size_t count : {1, 5, 67}) {
    const Bytes input = random_inputs(1, count)[0];
    uint8_t* last = end - input.size();
    std::memcpy(last, input.data(), input.size());
    for (const size_t operand_count : {2, 3}) {
      const Bytes expected = reference::reduce(type, op, std::vector<Bytes>(operand_count, input));
      on_each_target([&] {
        Bytes out(input.size());
        find_reduce(type, op)(out.data(), std::vector<Operand>(operand_count, {last, 1}), count, operand_count);
        EXPECT_EQ(reference::difference(type, out.data(), expected.data(), count), "");
      });
    }
  }
  munmap(pages, 2 * page);
}

TEST_P(Reduction, MayOverwriteAnyOperand) {
  for (const size_t count : {3, 301}) {
    for (const size_t operand_count : {1, 2, 5}) {
      const auto inputs = random_inputs(operand_count, count);
      const Bytes expected = reference::reduce(type, op, inputs);
      on_each_target([&] {
        for (size_t target = 0; target < operand_count; ++target) {
          Bytes out = inputs[target];
          std::vector<Operand> operands;
          for (size_t j = 0; j < operand_count; ++j) operands.push_back({(j == target ? out : inputs[j]).data(), 1});
          find_reduce(type, op)(out.data(), operands, count, operand_count);
          EXPECT_EQ(reference::difference(type, out.data(), expected.data(), count), "") << "operand " << target;
        }
      });
    }
  }
}

TEST_P(Reduction, WeighsByTermsAndIsCommutativeInBits) {
  constexpr size_t element_count = 1001;
  const Bytes a = reference::random_elements(type, element_count, random, 2);
  const Bytes b = reference::random_elements(type, element_count, random, 2);
  // An integer average is complete at 300 terms, which is more than 8 bits hold, and partial at 301.
  for (const uint32_t total_terms : {300, 301}) {
    const Bytes expected = reference::reduce(type, op, {a.data(), b.data()}, element_count, {101, 199}, total_terms);
    std::vector<Operand> operands = {{a.data(), 101}, {b.data(), 199}};
    on_each_target([&] {
      for (int order = 0; order < 2; ++order, std::swap(operands[0], operands[1])) {
        Bytes out(a.size());
        find_reduce(type, op)(out.data(), operands, element_count, total_terms);
        EXPECT_EQ(reference::difference(type, out.data(), expected.data(), element_count), "");
      }
    });
  }
}

INSTANTIATE_TEST_SUITE_P(All, Reduction, testing::ValuesIn(all_cases()), [](const auto& test) {
  return std::string(reference::type_name(test.param.type)) + "_" + reference::op_name(test.param.op);
});

TEST(FindReduce, GivesNullWhereTheOperatorDoesNotApply) {
  for (tutti_type_t type = -1; type <= TUTTI_TYPE_COUNT; ++type) {
    for (tutti_op_t op = -1; op <= TUTTI_OP_COUNT; ++op) {
      const bool known = type >= 0 && type < TUTTI_TYPE_COUNT && op >= 0 && op < TUTTI_OP_COUNT;
      EXPECT_EQ(find_reduce(type, op) != nullptr, known && reference::applies(type, op)) << type << ", " << op;
    }
  }
}

TEST(Dispatch, UsesSimdWhereTheCpuHasIt) {
  if (!(hwy::SupportedTargets() & HWY_AVX2)) GTEST_SKIP() << "This CPU lacks AVX2.";
  std::set<std::string> names;
  on_each_target([&] { names.insert(simd_target()); });
  EXPECT_TRUE(names.contains("AVX2"));
#ifndef TUTTI_ONE_SIMD_TARGET
  EXPECT_TRUE(names.contains("SSE4"));
  EXPECT_TRUE(names.contains("scalar"));
  EXPECT_EQ(names.contains("AVX-512"), (hwy::SupportedTargets() & HWY_AVX3) != 0);
#endif
}

TEST(Scale, MultipliesEveryTypeInPlaceOrNot) {
  std::mt19937_64 random(1);
  for (tutti_type_t type = 0; type < TUTTI_TYPE_COUNT; ++type) {
    for (const size_t count : {0, 1, 37, 4133}) {
      const Bytes in = reference::random_elements(type, count, random);
      const Bytes factor = reference::random_elements(type, 1, random, 0);
      Bytes factors;
      for (size_t i = 0; i < count; ++i) factors.insert(factors.end(), factor.begin(), factor.end());
      const Bytes expected = reference::reduce(type, TUTTI_PROD, {in, factors});
      on_each_target([&] {
        Bytes out(in.size()), in_place = in;
        scale(type, out.data(), in.data(), factor.data(), count);
        scale(type, in_place.data(), in_place.data(), factor.data(), count);
        EXPECT_EQ(reference::difference(type, out.data(), expected.data(), count), "");
        EXPECT_EQ(reference::difference(type, in_place.data(), expected.data(), count), "");
      });
    }
  }
}

}  // namespace
}  // namespace tutti::kernels
