#include "network.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace {

float brightness(uint8_t pixel) { return static_cast<float>(pixel) / 255; }

void add_scaled(float* __restrict to, const float* __restrict from, float scale, size_t count) {
  for (size_t i = 0; i < count; ++i) to[i] += scale * from[i];
}

}  // namespace

Network::Network(size_t hidden_units, unsigned seed)
    : hidden_(hidden_units), hidden_error_(hidden_units), weights_(class_biases() + class_count) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, 0.05F);
  for (float& weight : weights_) weight = normal(random);
}

std::array<float, class_count> Network::probabilities(std::span<const uint8_t> image) {
  std::copy_n(&weights_[hidden_biases()], hidden_.size(), hidden_.begin());
  for (size_t pixel = 0; pixel < pixel_count; ++pixel) {
    if (image[pixel] != 0)
      add_scaled(hidden_.data(), &weights_[pixel_row(pixel)], brightness(image[pixel]), hidden_.size());
  }
  for (float& value : hidden_) value = std::max(value, 0.0F);

  std::array<float, class_count> scores{};
  for (size_t label = 0; label < class_count; ++label) {
    scores[label] = std::inner_product(hidden_.begin(), hidden_.end(), &weights_[class_row(label)],
                                       weights_[class_biases() + label]);
  }
  const float highest = *std::max_element(scores.begin(), scores.end());
  for (float& score : scores) score = std::exp(score - highest);
  const float total = std::accumulate(scores.begin(), scores.end(), 0.0F);
  for (float& score : scores) score /= total;
  return scores;
}

size_t Network::classify(std::span<const uint8_t> image) {
  const auto scores = probabilities(image);
  return static_cast<size_t>(std::max_element(scores.begin(), scores.end()) - scores.begin());
}

float Network::add_gradient(std::span<const uint8_t> image, size_t label, std::span<float> gradient) {
  const size_t units = hidden_.size();
  auto errors = probabilities(image);
  const float loss = -std::log(std::max(errors[label], 1e-30F));
  errors[label] -= 1;

  std::fill(hidden_error_.begin(), hidden_error_.end(), 0.0F);
  for (size_t other = 0; other < class_count; ++other) {
    add_scaled(&gradient[class_row(other)], hidden_.data(), errors[other], units);
    gradient[class_biases() + other] += errors[other];
    add_scaled(hidden_error_.data(), &weights_[class_row(other)], errors[other], units);
  }
  for (size_t unit = 0; unit < units; ++unit) {
    if (hidden_[unit] == 0) hidden_error_[unit] = 0;
  }
  add_scaled(&gradient[hidden_biases()], hidden_error_.data(), 1, units);
  for (size_t pixel = 0; pixel < pixel_count; ++pixel) {
    if (image[pixel] != 0)
      add_scaled(&gradient[pixel_row(pixel)], hidden_error_.data(), brightness(image[pixel]), units);
  }
  return loss;
}
