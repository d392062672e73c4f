// A classifier with one hidden ReLU layer. Its weights are one array, so that one call averages their gradients.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "dataset.h"

class Network {
 public:
  Network(size_t hidden_units, unsigned seed);

  std::span<float> weights() { return weights_; }
  size_t classify(std::span<const uint8_t> image);
  // Adds the gradient of one image's cross-entropy loss, and returns that loss.
  float add_gradient(std::span<const uint8_t> image, size_t label, std::span<float> gradient);

 private:
  // The array is rows of hidden_.size() weights: one for each pixel, the hidden biases, and one for each class.
  // The classes' biases follow.
  size_t pixel_row(size_t pixel) const { return pixel * hidden_.size(); }
  size_t hidden_biases() const { return pixel_row(pixel_count); }
  size_t class_row(size_t label) const { return pixel_row(pixel_count + 1 + label); }
  size_t class_biases() const { return class_row(class_count); }

  // Also leaves the hidden layer's values in hidden_.
  std::array<float, class_count> probabilities(std::span<const uint8_t> image);

  std::vector<float> hidden_;
  std::vector<float> hidden_error_;
  std::vector<float> weights_;
};
