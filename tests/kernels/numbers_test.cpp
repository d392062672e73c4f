// The promises about numbers, with expected values written out, and the narrow floats value by value.
#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>
#include <cstring>

#include "kernels/simd_targets.h"

namespace tutti::kernels {
namespace {

using reference::Bytes;
using reference::encode_all;

constexpr tutti_type_t float_types[] = {TUTTI_FLOAT16,     TUTTI_BFLOAT16,    TUTTI_FLOAT32,    TUTTI_FLOAT64,
                                        TUTTI_LONG_DOUBLE, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2};

// Once in the scalar path, and once in the vector body and tail.
void expect_value(tutti_type_t type, tutti_op_t op, const std::vector<long double>& values, long double expected) {
  for (const size_t count : {1, 263}) {
    std::vector<Bytes> inputs;
    for (const long double value : values) inputs.push_back(encode_all(type, std::vector(count, value)));
    expect_reduction(type, op, inputs, encode_all(type, std::vector(count, expected)));
  }
}

uint64_t bits_of(tutti_type_t type, long double value) {
  uint64_t bits = 0;
  reference::encode(type, value, &bits);
  return bits;
}

Bytes every_pattern(tutti_type_t type) {
  const size_t size = reference::element_bytes(type);
  Bytes bytes(size << (8 * size));
  for (size_t code = 0; code * size < bytes.size(); ++code) std::memcpy(&bytes[code * size], &code, size);
  return bytes;
}

TEST(Reference, KnowsThePublishedEncodings) {
  const struct {
    tutti_type_t type;
    long double value;
    uint64_t bits;
  } rows[] = {{TUTTI_FLOAT16, -2, 0xc000},       {TUTTI_FLOAT16, 65504, 0x7bff},   {TUTTI_FLOAT16, 0x1p-24, 1},
              {TUTTI_FLOAT16, INFINITY, 0x7c00}, {TUTTI_BFLOAT16, 1, 0x3f80},      {TUTTI_BFLOAT16, 0x1.fep127, 0x7f7f},
              {TUTTI_FLOAT8_E4M3, 448, 0x7e},    {TUTTI_FLOAT8_E4M3, 0x1p-9, 1},   {TUTTI_FLOAT8_E5M2, 57344, 0x7b},
              {TUTTI_FLOAT8_E5M2, 0x1p-16, 1},   {TUTTI_FLOAT32, NAN, 0x7fc00000}, {TUTTI_INT16, -2, 0xfffe}};
  for (const auto& row : rows) {
    EXPECT_EQ(bits_of(row.type, row.value), row.bits);
    EXPECT_TRUE(std::isnan(row.value) || reference::decode(row.type, &row.bits) == row.value) << row.value;
  }
}

TEST(Numbers, IntegersWrap) {
  expect_value(TUTTI_INT8, TUTTI_SUM, {120, 100}, -36);
  expect_value(TUTTI_UINT16, TUTTI_PROD, {65535, 65535}, 1);
  expect_value(TUTTI_INT64, TUTTI_SUM, {0x1p63L - 1, 1}, -0x1p63L);
}

TEST(Numbers, IntegerAveragesAreExactAndRoundTowardZero) {
  expect_value(TUTTI_INT32, TUTTI_AVG, {2, 4}, 3);
  expect_value(TUTTI_INT8, TUTTI_AVG, {-3, -4}, -3);
  expect_value(TUTTI_UINT32, TUTTI_AVG, {4294967294, 0, 0}, 1431655764);
  expect_value(TUTTI_INT64, TUTTI_AVG, {0x1p60L + 1, 0x1p60L + 6}, 0x1p60L + 3);
}

TEST(Numbers, NanPassesThroughMinAndMaxFromAnyOperand) {
  for (const tutti_type_t type : float_types) {
    for (const tutti_op_t op : {TUTTI_MIN, TUTTI_MAX}) {
      for (size_t rank = 0; rank < 4; ++rank) {
        std::vector<long double> values = {1, 2, 3, 4};
        values[rank] = NAN;
        expect_value(type, op, values, NAN);
      }
    }
  }
}

TEST(Numbers, NegativeZeroIsBelowPositiveZero) {
  for (const tutti_type_t type : float_types) {
    for (const long double zero : {0.0L, -0.0L}) {
      expect_value(type, TUTTI_MIN, {zero, -zero}, -0.0L);
      expect_value(type, TUTTI_MAX, {zero, -zero}, 0.0L);
      for (const tutti_op_t op : {TUTTI_MIN, TUTTI_MAX, TUTTI_AVG}) expect_value(type, op, {zero, zero}, zero);
    }
  }
}

TEST(Numbers, TheMeanOfEqualValuesIsThatValue) {
  for (size_t ranks = 1; ranks <= 13; ++ranks) {
    const auto check = [&](tutti_type_t type, long double value) {
      expect_value(type, TUTTI_AVG, std::vector(ranks, value), value);
    };
    check(TUTTI_FLOAT16, 60000);
    check(TUTTI_BFLOAT16, 0x1.fep127);
    for (const float value : {FLT_MAX, -FLT_MAX, FLT_TRUE_MIN, 0.1f}) check(TUTTI_FLOAT32, value);
    check(TUTTI_FLOAT64, DBL_MAX);
    check(TUTTI_LONG_DOUBLE, LDBL_MAX);
  }
}

TEST(Numbers, AnAverageIsCloseToTheExactMean) {
  std::mt19937_64 random(3);
  for (size_t ranks = 2; ranks < 40; ++ranks) {
    std::vector<float> values(ranks);
    std::vector<Operand> operands;
    long double sum = 0;
    uint32_t terms = 0;
    for (float& value : values) {
      value = random() % 1000;
      operands.push_back({&value, static_cast<uint32_t>(1 + random() % 9)});
      sum += value * operands.back().terms;
      terms += operands.back().terms;
    }
    float mean;
    find_reduce(TUTTI_FLOAT32, TUTTI_AVG)(&mean, operands, 1, terms);
    EXPECT_NEAR(mean, static_cast<double>(sum / terms), 1e-3);
  }
}

TEST(Numbers, TheTreeFixesTheOrder) {
  expect_value(TUTTI_FLOAT32, TUTTI_SUM, {1e8, 1, -1e8, 1}, 0);
  expect_value(TUTTI_FLOAT32, TUTTI_SUM, {1e8, 0, 0, 0, -1e8, 0, 1}, 0);
  expect_value(TUTTI_FLOAT32, TUTTI_SUM, {1e8, 0, -1e8, 0, 1}, 1);
}

TEST(Numbers, NarrowFloatsAreRoundedOnceToNearestEven) {
  expect_value(TUTTI_BFLOAT16, TUTTI_SUM, {256, 1}, 256);
  expect_value(TUTTI_BFLOAT16, TUTTI_SUM, {258, 1}, 260);
  expect_value(TUTTI_BFLOAT16, TUTTI_SUM, {256, 1, 1}, 258);
  expect_value(TUTTI_FLOAT16, TUTTI_SUM, {60000, 60000, -60000}, 60000);
  expect_value(TUTTI_FLOAT16, TUTTI_SUM, {65504, 15}, 65504);
  expect_value(TUTTI_FLOAT16, TUTTI_SUM, {65504, 16}, INFINITY);
  expect_value(TUTTI_FLOAT16, TUTTI_PROD, {0x3p-24, 0.5}, 0x2p-24);
}

TEST(Numbers, Float8SaturatesOnFiniteOverflow) {
  expect_value(TUTTI_FLOAT8_E4M3, TUTTI_SUM, {448, 448}, 448);
  expect_value(TUTTI_FLOAT8_E5M2, TUTTI_PROD, {57344, -2}, -57344);
  expect_value(TUTTI_FLOAT8_E5M2, TUTTI_SUM, {INFINITY, 1}, INFINITY);
}

TEST(Numbers, LongDoublePaddingIsZeroWhateverTheInputHolds) {
  if (LDBL_MANT_DIG != 64) GTEST_SKIP() << "long double has no padding here.";
  const Bytes clean = encode_all(TUTTI_LONG_DOUBLE, {1.5});
  Bytes dirty = clean;
  std::fill(dirty.begin() + 10, dirty.end(), 0xee);
  expect_reduction(TUTTI_LONG_DOUBLE, TUTTI_MAX, {dirty}, clean);
  expect_reduction(TUTTI_LONG_DOUBLE, TUTTI_MAX, {dirty, dirty}, clean);
}

TEST(Exhaustive, EveryPairOfFloat8Values) {
  for (const tutti_type_t type : {TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2}) {
    std::vector<Bytes> inputs(2, Bytes(65536));
    for (size_t i = 0; i < 65536; ++i) inputs[0][i] = i % 256, inputs[1][i] = i / 256;
    for (tutti_op_t op = 0; op <= TUTTI_AVG; ++op) {
      expect_reduction(type, op, inputs, reference::reduce(type, op, inputs));
    }
  }
}

TEST(Exhaustive, OneOperandKeepsEveryNarrowValueAndMakesNanCanonical) {
  for (const tutti_type_t type : {TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2}) {
    const Bytes all = every_pattern(type);
    Bytes expected = all;
    for (size_t at = 0; at < all.size(); at += reference::element_bytes(type)) {
      if (std::isnan(reference::decode(type, &all[at]))) reference::encode(type, NAN, &expected[at]);
    }
    expect_reduction(type, TUTTI_SUM, {all}, expected);
  }
}

// A mean with the next value is every tie. The products reach subnormals, overflow and both sides of a tie.
TEST(Exhaustive, Every16BitValueRoundsCorrectly) {
  for (const tutti_type_t type : {TUTTI_FLOAT16, TUTTI_BFLOAT16}) {
    std::vector<Bytes> inputs(2, every_pattern(type));
    std::rotate(inputs[1].begin(), inputs[1].begin() + 2, inputs[1].end());
    expect_reduction(type, TUTTI_AVG, inputs, reference::reduce(type, TUTTI_AVG, inputs));
    for (const long double factor : {0.5L, 1.0078125L, -0.0013L, 3.0L}) {
      inputs[1] = encode_all(type, std::vector(65536, factor));
      expect_reduction(type, TUTTI_PROD, inputs, reference::reduce(type, TUTTI_PROD, inputs));
    }
  }
}

}  // namespace
}  // namespace tutti::kernels
