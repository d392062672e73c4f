// Reads Fashion-MNIST: 28 x 28 grey images of ten kinds of clothing, by Zalando Research, under the MIT licence.
// https://github.com/zalandoresearch/fashion-mnist
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

inline constexpr size_t pixel_count = 28 * 28;
inline constexpr size_t class_count = 10;

struct Dataset {
  std::vector<uint8_t> pixels;
  std::vector<uint8_t> labels;

  size_t size() const { return labels.size(); }
  std::span<const uint8_t> image(size_t index) const {
    return std::span(pixels).subspan(index * pixel_count, pixel_count);
  }
};

// `part` is "train" or "t10k". Throws where a file is missing or damaged.
Dataset read_dataset(const std::string& folder, const std::string& part);
