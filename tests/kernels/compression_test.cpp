// The wire formats: their bytes, and that every SIMD target and the GPU's body give the same.
#include "cpu/compression.h"

#include <cfloat>
#include <cmath>

#include "gpu/compression.h"
#include "kernels/simd_targets.h"

namespace tutti::kernels {
namespace {

using reference::Bytes;

// Of the GPU's body, after checking that each of the CPU's targets agrees. A margin shows a stray write.
Bytes recoded(const Recoding& recoding, const std::vector<Operand>& operands, size_t count) {
  const size_t bytes = encoded_bytes(recoding.result, count), margin = 300, threads = 5;
  std::vector<gpu::Operand> gpu_operands;
  gpu_operands.reserve(operands.size());
  for (const Operand& operand : operands) gpu_operands.push_back({operand.data, operand.terms});
  Bytes on_gpu(bytes + margin, 0xa5);
  for (size_t thread = 0; thread < threads; ++thread)
    gpu::recode(recoding, on_gpu.data(), gpu_operands.data(), operands.size(), count, {thread, threads});
  on_each_target([&] {
    Bytes on_cpu(bytes + margin, 0xa5);
    recode(recoding, on_cpu.data(), operands, count);
    EXPECT_TRUE(on_cpu == on_gpu);
  });
  EXPECT_EQ(Bytes(on_gpu.begin() + bytes, on_gpu.end()), Bytes(margin, 0xa5));
  on_gpu.resize(bytes);
  return on_gpu;
}

std::vector<float> through_wire(tutti_wire_t wire, std::vector<float> values) {
  const Bytes sent =
      recoded(recoding_for(TUTTI_FLOAT32, TUTTI_SUM, wire, 1, true), {{values.data(), 1}}, values.size());
  const Bytes back = recoded(recoding_for(TUTTI_FLOAT32, TUTTI_SUM, wire, 0, false), {{sent.data(), 1}}, values.size());
  std::memcpy(values.data(), back.data(), back.size());
  return values;
}

TEST(WireFormats, Int8IsAScaleAndThenCodes) {
  const float values[] = {-252, 0, 1, 3, 4.9F, INFINITY, -INFINITY, NAN, 126};
  const Bytes expected{0, 0, 0x7c, 0x43, 256 - 126, 0, 0, 2, 2, 127, 256 - 127, 128, 63};
  EXPECT_EQ(recoded(recoding_for(TUTTI_FLOAT32, TUTTI_SUM, TUTTI_WIRE_INT8, 1, true), {{values, 1}}, 9), expected);
}

TEST(WireFormats, Int8KeepsABlocksLargestValue) {
  for (const float largest : {0.0F, FLT_TRUE_MIN, 3 * FLT_TRUE_MIN, FLT_MIN, 0.1F, FLT_MAX}) {
    const std::vector values{largest, 0.0F, -largest};
    EXPECT_EQ(through_wire(TUTTI_WIRE_INT8, values), values);
  }
}

TEST(WireFormats, Bfloat16RoundsToEvenAndNeverOverflows) {
  EXPECT_EQ(through_wire(TUTTI_WIRE_BFLOAT16, {257, 259, 257.1F, FLT_MAX, -FLT_MAX, -INFINITY}),
            (std::vector<float>{256, 260, 258, 0x1.fep127F, -0x1.fep127F, -INFINITY}));
}

TEST(WireFormats, HaveTheSameBitsEverywhere) {
  std::mt19937_64 random(21);
  for (int trial = 0; trial < 300; ++trial) {
    const tutti_type_t type = std::array{TUTTI_FLOAT32, TUTTI_FLOAT16, TUTTI_BFLOAT16}[trial % 3];
    const tutti_wire_t wire = random() % 2 == 0 ? TUTTI_WIRE_BFLOAT16 : TUTTI_WIRE_INT8;
    const tutti_op_t op = random() % 2 == 0 ? TUTTI_SUM : TUTTI_AVG;
    const size_t count = random() % (trial % 10 == 0 ? 2500 : 200);
    const uint32_t total = 1 + random() % 4, plain = random() % (total + 1);
    SCOPED_TRACE(trial);
    std::vector<Bytes> inputs(total);
    std::vector<Operand> operands;
    for (Bytes& input : inputs) {
      input = reference::random_elements(type, count + 1, random, std::array{1, 50, 0}[random() % 3]);
      const uint8_t* data = input.data() + random() % 2 * reference::element_bytes(type);
      if (operands.size() >= plain) {
        input = recoded(recoding_for(type, op, wire, 1, true), {{data, 1}}, count);
        data = input.data();
      }
      operands.push_back({data, static_cast<uint32_t>(1 + random() % 3)});
    }
    recoded(recoding_for(type, op, wire, plain, plain == total || random() % 2 == 0), operands, count);
  }
}

}  // namespace
}  // namespace tutti::kernels
