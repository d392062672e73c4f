// Converts whole blocks to and from float32 on each SIMD target, and leaves the arithmetic to the kernels of float32.
#include "cpu/compression.h"

#include <algorithm>
#include <array>

#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/compression.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
#include "cpu/scalar_codecs.h"

namespace tutti::kernels::HWY_NAMESPACE {
template <class Format>
using BlockCodec = ScalarBlockCodec<Format>;
}
#else
#include "cpu/simd_codecs-inl.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {

template <class Format>
void convert_blocks_of(Encoding encoding, bool encodes, uint8_t* to, const uint8_t* from, size_t blocks) {
  const size_t encoded = encoded_bytes(encoding, WireInt8::block_elements);
  constexpr size_t decoded = WireInt8::block_elements * sizeof(float);
  if (encodes) {
    for (size_t i = 0; i < blocks; ++i) BlockCodec<Format>::encode(to + i * encoded, from + i * decoded);
  } else {
    for (size_t i = 0; i < blocks; ++i) BlockCodec<Format>::decode(to + i * decoded, from + i * encoded);
  }
}

void convert_blocks(Encoding encoding, bool encodes, uint8_t* to, const uint8_t* from, size_t blocks) {
  const auto convert = encoding == Encoding::wire_int8       ? convert_blocks_of<WireInt8>
                       : encoding == Encoding::wire_bfloat16 ? convert_blocks_of<WireBfloat16>
                       : encoding == Encoding::bfloat16      ? convert_blocks_of<Bfloat16>
                                                             : convert_blocks_of<Float16>;
  convert(encoding, encodes, to, from, blocks);
}

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::kernels {

HWY_EXPORT(convert_blocks);

namespace {

// Partial results stay in the first-level cache.
constexpr size_t strip_elements = 16 * WireInt8::block_elements;

// Between float32 and another encoding. A short last block is padded with zeros.
void convert(Encoding from_encoding, const uint8_t* from, Encoding to_encoding, uint8_t* to, size_t count) {
  const bool encodes = from_encoding == Encoding::float32;
  const Encoding other = encodes ? to_encoding : from_encoding;
  const size_t rest = count % WireInt8::block_elements, whole = count - rest;
  HWY_DYNAMIC_DISPATCH(convert_blocks)(other, encodes, to, from, whole / WireInt8::block_elements);
  if (rest == 0) return;
  std::array<uint8_t, WireInt8::block_elements * sizeof(float)> padded{}, converted;
  std::memcpy(padded.data(), from + encoded_bytes(from_encoding, whole), encoded_bytes(from_encoding, rest));
  HWY_DYNAMIC_DISPATCH(convert_blocks)(other, encodes, converted.data(), padded.data(), 1);
  std::memcpy(to + encoded_bytes(to_encoding, whole), converted.data(), encoded_bytes(to_encoding, rest));
}

}  // namespace

void recode(const Recoding& recoding, void* out, std::span<const Operand> operands, size_t count) {
  const Reduce reduce = find_reduce(TUTTI_FLOAT32, recoding.op);
  alignas(64) uint8_t partial[strip_elements * sizeof(float)], decoded[sizeof partial];
  for (size_t done = 0; done < count; done += strip_elements) {
    const size_t strip = std::min(strip_elements, count - done);
    const auto as_float32 = [&](size_t index, uint8_t* room) -> Operand {
      const Encoding encoding = recoding.of_operand(index);
      const uint8_t* data = static_cast<const uint8_t*>(operands[index].data) + encoded_bytes(encoding, done);
      if (encoding == Encoding::float32) return {data, operands[index].terms};
      convert(encoding, data, Encoding::float32, room, strip);
      return {room, operands[index].terms};
    };
    uint8_t* to = static_cast<uint8_t*>(out) + encoded_bytes(recoding.result, done);
    const auto room_after = [&](size_t index) {
      return index + 1 == operands.size() && recoding.result == Encoding::float32 ? to : partial;
    };
    Operand sum = as_float32(0, room_after(0));
    for (size_t index = 1; index < operands.size(); ++index) {
      const std::array pair{sum, as_float32(index, decoded)};
      sum = {room_after(index), pair[0].terms + pair[1].terms};
      reduce(room_after(index), pair, strip, sum.terms);
    }
    if (recoding.result != Encoding::float32)
      convert(Encoding::float32, static_cast<const uint8_t*>(sum.data), recoding.result, to, strip);
  }
}

}  // namespace tutti::kernels
#endif
