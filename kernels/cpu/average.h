// The two ends of an exact integer average in host memory. See scalar/average.h. Pure, for any alignment.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>

namespace tutti::kernels {

// An element becomes `count` limbs of `type`.
struct LimbFormat {
  tutti_type_t type;
  size_t count;
};
LimbFormat limbs_for(tutti_type_t type, uint32_t ranks);

// `count` is that of the elements. The two buffers must not overlap.
void split_into_limbs(tutti_type_t type, uint32_t ranks, void* limbs, const void* in, size_t count);
void divide_limbs(tutti_type_t type, uint32_t ranks, void* out, const void* sums, size_t count);

}  // namespace tutti::kernels
