// Inputs and expected results. They are small whole numbers, so that every sum is exact in bfloat16, in any order.
#pragma once

#include <vector>

#include "gpu_kit/rig.h"

namespace tutti::gpu_kit {

// Its values repeat for ever. The length is a prime, so that a misplaced block shows.
using Pattern = std::vector<float>;

// Input `index` of at most 8, which differs from all others and is never 0.
Pattern input_pattern(int index);
Pattern sum_of_inputs(int count, float factor = 1);

// `count` elements of float32 or bfloat16.
struct Elements {
  void* data;
  size_t count;
  tutti_type_t type = TUTTI_FLOAT32;
  bool is_on_host = false;
};

void fill(const Lane& lane, Elements elements, const Pattern& pattern);
void erase(const Lane& lane, Elements elements);
// Whether the elements are those of the pattern, from its element `first` on.
bool holds(const Lane& lane, Elements elements, const Pattern& pattern, size_t first = 0);

}  // namespace tutti::gpu_kit
