// Sizes and names of the element types and operators.
#pragma once

#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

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

// And for compressed ones: the sum and the average of each wire format.
inline constexpr tutti_op_t first_compressed_op = ordered_user_op + 1;

// The sum inside an exact integer average. No signature has it.
inline constexpr tutti_op_t limb_sum = first_compressed_op + 2 * TUTTI_WIRE_INT8;

inline constexpr tutti_wire_t uncompressed = 0;
inline constexpr std::array<const char*, TUTTI_WIRE_INT8 + 1> wire_names{"none", "bfloat16", "int8"};

// Of one of those names.
constexpr tutti_wire_t wire_named(std::string_view name) {
  return static_cast<tutti_wire_t>(std::find(wire_names.begin(), wire_names.end(), name) - wire_names.begin());
}

constexpr tutti_op_t compressed_op(tutti_op_t op, tutti_wire_t wire) {
  return first_compressed_op + 2 * (wire - 1) + (op == TUTTI_AVG ? 1 : 0);
}
// These two take any operator of a signature.
constexpr tutti_wire_t wire_of(tutti_op_t op) {
  return op >= first_compressed_op && op < limb_sum ? (op - first_compressed_op) / 2 + 1 : uncompressed;
}
constexpr tutti_op_t without_wire(tutti_op_t op) {
  return wire_of(op) == uncompressed ? op : op == compressed_op(TUTTI_AVG, wire_of(op)) ? TUTTI_AVG : TUTTI_SUM;
}

inline constexpr std::array<const char*, limb_sum> op_names{"sum",
                                                            "prod",
                                                            "min",
                                                            "max",
                                                            "avg",
                                                            "band",
                                                            "bor",
                                                            "bxor",
                                                            "premul_sum",
                                                            "wrapping_avg",
                                                            "user_commutative",
                                                            "user_ordered",
                                                            "sum_as_bfloat16",
                                                            "avg_as_bfloat16",
                                                            "sum_as_int8",
                                                            "avg_as_int8"};

constexpr tutti_type_t unlabeled(tutti_type_t type) { return type & ~TUTTI_LABELED(0, 15); }
constexpr bool is_type(tutti_type_t type) { return type >= 0 && unlabeled(type) < TUTTI_TYPE_COUNT; }
constexpr bool is_integer(tutti_type_t type) { return unlabeled(type) <= TUTTI_UINT64; }
constexpr bool is_compressible(tutti_type_t type) {
  return type == TUTTI_FLOAT32 || type == TUTTI_FLOAT16 || type == TUTTI_BFLOAT16;
}
constexpr size_t type_bytes(tutti_type_t type) { return type_table[static_cast<size_t>(unlabeled(type))].bytes; }
constexpr const char* type_name(tutti_type_t type) {
  return is_type(type) ? type_table[static_cast<size_t>(unlabeled(type))].name : "an unknown type";
}
constexpr bool is_built_in(tutti_op_t op) { return (op >= 0 && op < TUTTI_OP_COUNT) || op == TUTTI_WRAPPING_AVG; }
constexpr const char* op_name(tutti_op_t op) {
  return op >= 0 && op < limb_sum ? op_names[static_cast<size_t>(op)] : "an unknown operator";
}

}  // namespace tutti
