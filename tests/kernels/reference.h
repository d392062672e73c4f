// What reductions should give, worked out slowly and with no code of the kernels: narrow floats come from their
// definition and are rounded by searching a table, and integers are computed in 128 bits. Any thread may call.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace tutti::reference {

using Bytes = std::vector<uint8_t>;

size_t element_bytes(tutti_type_t type);
bool is_integer(tutti_type_t type);
bool applies(tutti_type_t type, tutti_op_t op);
const char* type_name(tutti_type_t type);
const char* op_name(tutti_op_t op);

// Exact for every type.
long double decode(tutti_type_t type, const void* element);

// Floats round to nearest even, NaN becomes canonical and float8 saturates. Integers truncate and wrap.
void encode(tutti_type_t type, long double value, void* element);
Bytes encode_all(tutti_type_t type, const std::vector<long double>& values);

// The reduction of `count` elements of each input along the fixed tree. `terms` says how many contributions each input
// holds, and `total_terms` how many complete an integer average; by default one each, and their sum.
Bytes reduce(tutti_type_t type, tutti_op_t op, const std::vector<const void*>& inputs, size_t count,
             std::vector<uint32_t> terms = {}, uint32_t total_terms = 0);
Bytes reduce(tutti_type_t type, tutti_op_t op, const std::vector<Bytes>& inputs);

// What a collective gives. Unlike the kernels' above, its integer average is exact, unless it is TUTTI_WRAPPING_AVG.
Bytes collective_result(tutti_type_t type, tutti_op_t op, const std::vector<Bytes>& inputs);

// Mostly values near 1, whose sums depend on the order. One in `wild_one_in` is any bit pattern, a zero, an infinity,
// a NaN or an extreme; none if that is 0. Integers are any bit pattern.
Bytes random_elements(tutti_type_t type, size_t count, std::mt19937_64& random, unsigned wild_one_in = 8);

// Empty if the buffers have the same bits, and otherwise a sentence about the first element that differs.
std::string difference(tutti_type_t type, const void* actual, const void* expected, size_t count);

}  // namespace tutti::reference
