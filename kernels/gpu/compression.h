// Reductions that take or give a wire format, under the rules of gpu/bodies.h and with the bits of cpu/compression.h.
// Data in a wire format must be aligned to a pack.
#pragma once

#include "gpu/conversions.h"
#include "gpu/operand.h"
#include "scalar/compression.h"

namespace tutti::kernels::gpu {

constexpr int quad_width = 4;
using Quad = Partial<float, quad_width>;

// Of the four elements from `index` on, only the first `count` exist.
template <class Bits>
TUTTI_DEVICE bool is_one_access(const void* data, size_t index, size_t count) {
  return count >= quad_width && address(static_cast<const Bits*>(data) + index) % (quad_width * sizeof(Bits)) == 0;
}

template <class Bits>
TUTTI_DEVICE Pack<Bits, quad_width> load_quad(const void* data, size_t index, size_t count) {
  if (is_one_access<Bits>(data, index, count)) return load_pack<Bits, quad_width>(data, index);
  Pack<Bits, quad_width> pack{};
  TUTTI_UNROLL
  for (size_t i = 0; i < quad_width; ++i) {
    if (i < count) pack.elements[i] = load_pack<Bits, 1>(data, index + i).elements[0];
  }
  return pack;
}

template <class Bits>
TUTTI_DEVICE void store_quad(void* data, size_t index, size_t count, Pack<Bits, quad_width> pack) {
  if (is_one_access<Bits>(data, index, count)) return store_pack(data, index, pack);
  TUTTI_UNROLL
  for (size_t i = 0; i < quad_width; ++i) {
    if (i < count) store_pack<Bits, 1>(data, index + i, {pack.elements[i]});
  }
}

// Where an element's block starts in int8, and where its code is.
TUTTI_DEVICE size_t block_offset(size_t index) { return index / WireInt8::block_elements * WireInt8::block_bytes; }
TUTTI_DEVICE size_t code_offset(size_t index) {
  return block_offset(index) + WireInt8::scale_bytes + index % WireInt8::block_elements;
}

TUTTI_DEVICE Quad decode_quad(Encoding encoding, Operand operand, size_t index, size_t count) {
  if (encoding == Encoding::float32)
    return widen_pack<Float32>(load_quad<uint32_t>(operand.data, index, count), operand.terms);
  if (encoding != Encoding::wire_int8) {
    const auto pack = load_quad<uint16_t>(operand.data, index, count);
    return encoding == Encoding::float16 ? widen_pack<Float16>(pack, operand.terms)
                                         : widen_pack<Bfloat16>(pack, operand.terms);
  }
  const uint32_t scale = load_pack<uint32_t, 1>(operand.data, block_offset(index) / sizeof(uint32_t)).elements[0];
  const auto codes = load_quad<int8_t>(operand.data, code_offset(index), count);
  Quad quad{{}, operand.terms};
  TUTTI_UNROLL
  for (int i = 0; i < quad_width; ++i) quad.values[i] = WireInt8::widen(codes.elements[i], scale);
  return quad;
}

TUTTI_DEVICE void encode_quad(Encoding encoding, void* out, size_t index, size_t count, const Quad& quad,
                              uint32_t scale) {
  if (encoding == Encoding::float32) return store_quad(out, index, count, narrow_pack<Float32>(quad));
  if (encoding != Encoding::wire_int8) {
    return store_quad(out, index, count,
                      encoding == Encoding::float16    ? narrow_pack<Float16>(quad)
                      : encoding == Encoding::bfloat16 ? narrow_pack<Bfloat16>(quad)
                                                       : narrow_pack<WireBfloat16>(quad));
  }
  Pack<int8_t, quad_width> codes;
  TUTTI_UNROLL
  for (int i = 0; i < quad_width; ++i) codes.elements[i] = WireInt8::narrow(quad.values[i], scale);
  store_quad(out, code_offset(index), count, codes);
}

// For a result in int8 a thread takes a whole block, and sums it twice: for its scale, and for its codes. So threads
// need no barrier, and few registers.
TUTTI_DEVICE_ROUTINE void recode(Recoding recoding, void* out, const Operand* operands, uint32_t operand_count,
                                 size_t count, Thread thread) {
  const auto sum_at = [&](size_t index) {
    Quad sum{};
    TUTTI_NO_UNROLL
    for (uint32_t j = 0; j < operand_count; ++j) {
      const Quad next = decode_quad(recoding.of_operand(j), operands[j], index, count - index);
      sum = j == 0 ? next : join(recoding.op == TUTTI_AVG ? TUTTI_AVG : TUTTI_SUM, sum, next);
    }
    return sum;
  };
  const bool has_scales = recoding.result == Encoding::wire_int8;
  const size_t share = has_scales ? WireInt8::block_elements : quad_width;
  TUTTI_NO_UNROLL
  for (size_t first = thread.index * share; first < count; first += thread.count * share) {
    const size_t end = least(first + share, count);
    uint32_t scale = 0;
    if (has_scales) {
      TUTTI_NO_UNROLL
      for (size_t index = first; index < end; index += quad_width) {
        const Quad sum = sum_at(index);
        TUTTI_UNROLL
        for (const float value : sum.values) scale = WireInt8::widen_scale(scale, value);
      }
      store_pack<uint32_t, 1>(out, block_offset(first) / sizeof(uint32_t), {scale});
    }
    TUTTI_NO_UNROLL
    for (size_t index = first; index < end; index += quad_width)
      encode_quad(recoding.result, out, index, count - index, sum_at(index), scale);
  }
}

}  // namespace tutti::kernels::gpu
