#include "gpu_kit/patterns.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>

namespace tutti::gpu_kit {
namespace {

constexpr size_t period = 1009;

// Whole periods, in the elements' type. Working a tile at a time keeps large buffers quick.
std::vector<std::byte> tile_of(const Pattern& pattern, Elements elements, size_t first) {
  const size_t element_bytes = tutti_type_size(elements.type);
  const size_t count = std::min(elements.count, period * 1024);
  std::vector<std::byte> tile(count * element_bytes);
  for (size_t i = 0; i < count; ++i) {
    const uint32_t bits = std::bit_cast<uint32_t>(pattern[(first + i) % period]) >> (32 - 8 * element_bytes);
    std::memcpy(&tile[i * element_bytes], &bits, element_bytes);
  }
  return tile;
}

}  // namespace

Pattern input_pattern(int index) {
  std::mt19937 random(index + 1);
  Pattern pattern(period);
  for (float& value : pattern) value = static_cast<float>(1 + random() % 31);
  return pattern;
}

Pattern sum_of_inputs(int count, float factor) {
  Pattern sum(period);
  for (int index = 0; index < count; ++index) {
    const Pattern input = input_pattern(index);
    for (size_t i = 0; i < period; ++i) sum[i] += factor * input[i];
  }
  return sum;
}

void fill(const Lane& lane, Elements elements, const Pattern& pattern) {
  const std::vector<std::byte> tile = tile_of(pattern, elements, 0);
  const size_t total = elements.count * tutti_type_size(elements.type);
  for (size_t done = 0; done < total; done += tile.size()) {
    std::byte* to = static_cast<std::byte*>(elements.data) + done;
    const size_t bytes = std::min(tile.size(), total - done);
    if (elements.is_on_host) {
      std::memcpy(to, tile.data(), bytes);
    } else {
      lane.rig.driver->upload(lane.native, to, tile.data(), bytes);
    }
  }
}

void erase(const Lane& lane, Elements elements) { fill(lane, elements, Pattern(period)); }

bool holds(const Lane& lane, Elements elements, const Pattern& pattern, size_t first) {
  const std::vector<std::byte> tile = tile_of(pattern, elements, first);
  std::vector<std::byte> copy(tile.size());
  const size_t total = elements.count * tutti_type_size(elements.type);
  for (size_t done = 0; done < total; done += tile.size()) {
    const std::byte* from = static_cast<const std::byte*>(elements.data) + done;
    const size_t bytes = std::min(tile.size(), total - done);
    if (!elements.is_on_host) lane.rig.driver->download(lane.native, copy.data(), from, bytes);
    if (std::memcmp(elements.is_on_host ? from : copy.data(), tile.data(), bytes) != 0) return false;
  }
  return true;
}

}  // namespace tutti::gpu_kit
