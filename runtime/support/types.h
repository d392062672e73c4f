// Sizes and names of the element types and operators.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <cstddef>

namespace tutti {

struct TypeInfo {
  const char* name;
  size_t bytes;
};

inline constexpr std::array<TypeInfo, TUTTI_TYPE_COUNT> type_table{{
    {"int8", 1},
    {"uint8", 1},
    {"int16", 2},
    {"uint16", 2},
    {"int32", 4},
    {"uint32", 4},
    {"int64", 8},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"long_double", sizeof(long double)},
    {"float8_e4m3", 1},
    {"float8_e5m2", 1},
}};

inline constexpr size_t max_element_bytes = 16;

// How every PreMulSum operator appears in a signature, whatever its handle and scalar.
inline constexpr tutti_op_t premul_sum = TUTTI_OP_COUNT;

// The same for the program's own operators.
inline constexpr tutti_op_t commutative_user_op = TUTTI_WRAPPING_AVG + 1;
inline constexpr tutti_op_t ordered_user_op = commutative_user_op + 1;

// The sum inside an exact integer average. No signature has it.
inline constexpr tutti_op_t limb_sum = ordered_user_op + 1;

inline constexpr std::array<const char*, limb_sum> op_names{
    "sum",         "prod", "min", "max", "avg", "band", "bor", "bxor", "premul_sum", "wrapping_avg", "user_commutative",
    "user_ordered"};

constexpr tutti_type_t unlabeled(tutti_type_t type) { return type & ~TUTTI_LABELED(0, 15); }
constexpr bool is_type(tutti_type_t type) { return type >= 0 && unlabeled(type) < TUTTI_TYPE_COUNT; }
constexpr bool is_integer(tutti_type_t type) { return unlabeled(type) <= TUTTI_UINT64; }
constexpr size_t type_bytes(tutti_type_t type) { return type_table[static_cast<size_t>(unlabeled(type))].bytes; }
constexpr const char* type_name(tutti_type_t type) {
  return is_type(type) ? type_table[static_cast<size_t>(unlabeled(type))].name : "an unknown type";
}
constexpr bool is_built_in(tutti_op_t op) { return (op >= 0 && op < TUTTI_OP_COUNT) || op == TUTTI_WRAPPING_AVG; }
constexpr const char* op_name(tutti_op_t op) {
  return op >= 0 && op < limb_sum ? op_names[static_cast<size_t>(op)] : "an unknown operator";
}

}  // namespace tutti
