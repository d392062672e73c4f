// The GPU kernels' bodies, run on the host one thread after another, give the bits of the CPU kernels.
#include <gtest/gtest.h>

#include <algorithm>

#include "cpu/reduce.h"
#include "gpu/bodies.h"
#include "kernels/reference.h"

namespace tutti::kernels {
namespace {

using reference::Bytes;

constexpr size_t thread_count = 7;

// Bytes that start `offset` past a pack boundary, between margins that show a stray write.
struct Placed {
  Placed(const Bytes& content, size_t offset)
      : start(gpu::pack_bytes + offset), storage(content.size() + 4 * gpu::pack_bytes, 0xa5) {
    std::copy(content.begin(), content.end(), data());
  }
  uint8_t* data() { return &storage[start]; }

  size_t start;
  Bytes storage;
};

// In place, so that an element that two threads take shows as well as one that none takes.
void expect_same_reduction(tutti_type_t type, tutti_op_t op, uint32_t operand_count, size_t count, bool in_step,
                           std::mt19937_64& random) {
  const size_t size = reference::element_bytes(type);
  const size_t common_offset = random() % gpu::pack_bytes;
  std::vector<Placed> inputs;
  std::vector<Operand> cpu_operands;
  std::vector<gpu::Operand> gpu_operands;
  inputs.reserve(operand_count);
  uint32_t total_terms = random() % 2;
  for (uint32_t j = 0; j < operand_count; ++j) {
    const size_t offset = (in_step ? common_offset : random() % gpu::pack_bytes) / size * size;
    inputs.emplace_back(reference::random_elements(type, count, random, 2 * operand_count), offset);
    const uint32_t terms = 1 + random() % 3;
    cpu_operands.push_back({inputs[j].data(), terms});
    gpu_operands.push_back({inputs[j].data(), terms});
    total_terms += terms;
  }
  Placed& out = inputs[random() % operand_count];
  Placed expected = out;
  find_reduce(type, op)(expected.data(), cpu_operands, count, total_terms);
  const gpu::Reduction job{out.data(), gpu_operands.data(), operand_count, count, total_terms, type, op};
  for (size_t thread = thread_count; thread-- > 0;) gpu::reduce(job, {thread, thread_count});
  EXPECT_TRUE(out.storage == expected.storage) << reference::op_name(op) << " of " << operand_count << ": "
                                               << reference::difference(type, out.data(), expected.data(), count);
}

TEST(GpuBodies, ReduceLikeTheCpu) {
  std::mt19937_64 random(4);
  for (tutti_type_t type = 0; type < TUTTI_TYPE_COUNT; ++type) {
    for (tutti_op_t op = 0; op < TUTTI_OP_COUNT; ++op) {
      if (type == TUTTI_LONG_DOUBLE || !reference::applies(type, op)) continue;
      for (const uint32_t operand_count : {1, 2, 3, 4, 7, 8, 15}) {
        for (const size_t count : {0, 1, 17, 333}) {
          for (const bool in_step : {true, false})
            expect_same_reduction(type, op, operand_count, count, in_step, random);
        }
      }
    }
  }
}

TEST(GpuBodies, ReduceTheMostOperandsAllowed) {
  std::mt19937_64 random(5);
  for (const uint32_t operand_count : {gpu::max_operands - 1, gpu::max_operands}) {
    expect_same_reduction(TUTTI_FLOAT32, TUTTI_AVG, operand_count, 21, true, random);
  }
}

TEST(GpuBodies, ScaleLikeTheCpu) {
  constexpr size_t element_count = 333;
  std::mt19937_64 random(6);
  for (tutti_type_t type = 0; type < TUTTI_TYPE_COUNT; ++type) {
    if (type == TUTTI_LONG_DOUBLE) continue;
    const size_t size = reference::element_bytes(type);
    const Bytes factor = reference::random_elements(type, 1, random, 0);
    Placed in(reference::random_elements(type, element_count, random), size);
    for (const size_t offset : {size_t{0}, size}) {
      Placed out(Bytes(element_count * size), offset), expected = out;
      scale(type, expected.data(), in.data(), factor.data(), element_count);
      for (size_t thread = 0; thread < thread_count; ++thread) {
        gpu::scale(type, out.data(), in.data(), {factor.data(), 0}, element_count, {thread, thread_count});
      }
      EXPECT_TRUE(out.storage == expected.storage)
          << reference::difference(type, out.data(), expected.data(), element_count);
    }
  }
}

TEST(GpuBodies, CopyAnyLengthAtAnyAlignment) {
  std::mt19937_64 random(7);
  for (const size_t bytes : {0, 1, 15, 16, 332, 333}) {
    const Bytes content = reference::random_elements(TUTTI_UINT8, bytes, random);
    for (size_t from = 0; from < gpu::pack_bytes; ++from) {
      for (size_t to = 0; to < gpu::pack_bytes; ++to) {
        Placed in(content, from), out(Bytes(bytes), to);
        for (size_t thread = 0; thread < thread_count; ++thread)
          gpu::copy(out.data(), in.data(), bytes, {thread, thread_count});
        ASSERT_TRUE(out.storage == Placed(content, to).storage) << bytes << " bytes from " << from << " to " << to;
      }
    }
  }
}

}  // namespace
}  // namespace tutti::kernels
