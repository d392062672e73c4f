// The block codecs of cpu/simd_codecs-inl.h, for a CPU without SIMD.
#pragma once

#include "scalar/compression.h"

namespace tutti::kernels {

template <class T>
T element_at(const uint8_t* data, size_t index) {
  T element;
  std::memcpy(&element, data + index * sizeof element, sizeof element);
  return element;
}

template <class T>
void set_element(uint8_t* data, size_t index, T element) {
  std::memcpy(data + index * sizeof element, &element, sizeof element);
}

template <class Format>
struct ScalarBlockCodec {
  static void encode(uint8_t* to, const uint8_t* from) {
    for (size_t i = 0; i < WireInt8::block_elements; ++i)
      set_element(to, i, Format::narrow(element_at<float>(from, i)));
  }
  static void decode(uint8_t* to, const uint8_t* from) {
    for (size_t i = 0; i < WireInt8::block_elements; ++i)
      set_element(to, i, Format::widen(element_at<uint16_t>(from, i)));
  }
};

template <>
struct ScalarBlockCodec<WireInt8> : WireInt8 {
  static void encode(uint8_t* to, const uint8_t* from) {
    uint32_t scale = 0;
    for (size_t i = 0; i < block_elements; ++i) scale = widen_scale(scale, element_at<float>(from, i));
    set_element(to, 0, scale);
    for (size_t i = 0; i < block_elements; ++i)
      set_element(to + scale_bytes, i, narrow(element_at<float>(from, i), scale));
  }
  static void decode(uint8_t* to, const uint8_t* from) {
    for (size_t i = 0; i < block_elements; ++i)
      set_element(to, i, widen(element_at<int8_t>(from + scale_bytes, i), element_at<uint32_t>(from, 0)));
  }
};

}  // namespace tutti::kernels
