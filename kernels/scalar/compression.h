// The wire formats of compressed sums and averages. One source for host, CUDA and HIP code.
//
// bfloat16 rounds to nearest even, except that a finite value stays finite.
// int8 is a row of blocks, of which the last may be short. Each is a float32 scale, which is its largest finite
// magnitude, and then a code for each element: so many 126ths of the scale, or one of three for infinities and NaN.
#pragma once

#include <cstddef>

#include "scalar/rules.h"

namespace tutti::kernels {

// How the elements of an operand or a result are stored.
enum class Encoding : uint8_t { float32, float16, bfloat16, wire_bfloat16, wire_int8 };

TUTTI_HOST_DEVICE Encoding encoding_of_type(tutti_type_t type) {
  return type == TUTTI_FLOAT32 ? Encoding::float32 : type == TUTTI_FLOAT16 ? Encoding::float16 : Encoding::bfloat16;
}
TUTTI_HOST_DEVICE Encoding encoding_of_wire(tutti_wire_t wire) {
  return wire == TUTTI_WIRE_INT8 ? Encoding::wire_int8 : Encoding::wire_bfloat16;
}

struct WireBfloat16 : Bfloat16 {
  static constexpr uint32_t largest = 0x7f7f0000;  // As float32 bits.

  static TUTTI_HOST_DEVICE Bits narrow(float value) {
    const uint32_t wide = reinterpret<uint32_t>(value), magnitude = wide & float32_magnitude;
    return magnitude > largest && magnitude < float32_infinity ? static_cast<Bits>(wide >> 16)
                                                               : Bfloat16::narrow(value);
  }
};

struct WireInt8 {
  static constexpr size_t block_elements = 64;
  static constexpr size_t scale_bytes = sizeof(float);
  static constexpr size_t block_bytes = scale_bytes + block_elements;
  static constexpr int32_t largest_code = 126, infinity_code = 127, nan_code = -128;
  static constexpr float code_step = 1.0F / largest_code;
  // Adding it rounds a small value to a whole number, and leaves that number in the low bits.
  static constexpr float anchor = 0x1.8p23F;

  // Scales start from 0, and are kept as float32 bits, which order as their values do.
  static TUTTI_HOST_DEVICE uint32_t widen_scale(uint32_t scale, float value) {
    const uint32_t magnitude = reinterpret<uint32_t>(value) & float32_magnitude;
    return magnitude > scale && magnitude < float32_infinity ? magnitude : scale;
  }
  // The reciprocal of a small scale would overflow, so values are divided.
  static TUTTI_HOST_DEVICE float divisor(uint32_t scale) { return scale == 0 ? 1.0F : reinterpret<float>(scale); }

  static TUTTI_HOST_DEVICE int8_t narrow(float value, uint32_t scale) {
    const uint32_t magnitude = reinterpret<uint32_t>(value) & float32_magnitude;
    if (magnitude > float32_infinity) return nan_code;
    if (magnitude == float32_infinity) return value < 0 ? -infinity_code : infinity_code;
    return static_cast<int8_t>(
        reinterpret<uint32_t>(rounded_product(value / divisor(scale), float{largest_code}) + anchor));
  }
  static TUTTI_HOST_DEVICE float widen(int8_t code, uint32_t scale) {
    if (code == nan_code) return reinterpret<float>(Float32::nan_bits);
    if (code == infinity_code) return reinterpret<float>(float32_infinity);
    if (code == -infinity_code) return -reinterpret<float>(float32_infinity);
    return rounded_product(rounded_product(static_cast<float>(code), code_step), reinterpret<float>(scale));
  }
};
// So a block's largest value comes back as it was, and never as infinity.
static_assert(WireInt8::largest_code * WireInt8::code_step == 1);

// Where `count` is a whole number of blocks, also where the next one starts.
TUTTI_HOST_DEVICE size_t encoded_bytes(Encoding encoding, size_t count) {
  if (encoding != Encoding::wire_int8) return count * (encoding == Encoding::float32 ? 4 : 2);
  return count + (count + WireInt8::block_elements - 1) / WireInt8::block_elements * WireInt8::scale_bytes;
}

// A reduction that takes or gives the wire format. Operands are combined from left to right, in float32.
struct Recoding {
  tutti_op_t op;            // TUTTI_SUM or TUTTI_AVG.
  uint32_t plain_operands;  // So many come first, and the others are in the wire format.
  Encoding plain;
  Encoding wire;
  Encoding result;

  TUTTI_HOST_DEVICE Encoding of_operand(size_t index) const { return index < plain_operands ? plain : wire; }
};

TUTTI_HOST_DEVICE Recoding recoding_for(tutti_type_t type, tutti_op_t op, tutti_wire_t wire, uint32_t plain_operands,
                                        bool gives_wire) {
  return {op, plain_operands, encoding_of_type(type), encoding_of_wire(wire),
          gives_wire ? encoding_of_wire(wire) : encoding_of_type(type)};
}

}  // namespace tutti::kernels
