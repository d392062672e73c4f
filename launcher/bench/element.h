// Reads and writes single elements of any type, without the library's kernels, so that it can check them.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>

namespace tutti::bench {

inline bool is_integer(tutti_type_t type) { return type <= TUTTI_UINT64; }

// The bits of a floating-point significand, the hidden one included, or of an integer's largest value.
int precision_bits(tutti_type_t type);

// `value` is 0, or at least 1 and within the type's range. It is rounded in either direction.
void store_element(tutti_type_t type, long double value, std::byte* to);
long double load_element(tutti_type_t type, const std::byte* from);

}  // namespace tutti::bench
