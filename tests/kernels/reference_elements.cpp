// The element types, from their definitions.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "kernels/reference.h"

namespace tutti::reference {
namespace {

static_assert(LDBL_MANT_DIG >= 64, "The reference holds 64-bit integers in long double.");

struct TypeRow {
  const char* name;
  size_t bytes;
};

constexpr TypeRow all_types[TUTTI_TYPE_COUNT] = {{"int8", 1},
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
                                                 {"float8_e5m2", 1}};

class NarrowFloat {
 public:
  NarrowFloat(int exponent_bits, int mantissa_bits, bool has_infinity, bool saturates, unsigned nan)
      : sign_(1u << (exponent_bits + mantissa_bits)), nan_(nan), has_infinity_(has_infinity), saturates_(saturates) {
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const unsigned steps = 1u << mantissa_bits;
    finite_count_ = has_infinity ? sign_ - steps : sign_ - 1;
    // One entry more than is finite: a value overflows if it would round to that one.
    for (unsigned code = 0; code <= finite_count_; ++code) {
      const int exponent = code / steps;
      const double fraction = double(code % steps) / steps;
      values_.push_back(exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias));
    }
  }

  long double decode(unsigned bits) const {
    const unsigned code = bits % sign_;
    if (code > finite_count_ || (code == finite_count_ && !has_infinity_)) return NAN;
    const double magnitude = code == finite_count_ ? INFINITY : values_[code];
    return bits & sign_ ? -magnitude : magnitude;
  }

  unsigned encode(long double value) const {
    if (std::isnan(value)) return nan_;
    unsigned code = nearest(std::fabs(value));
    if (code == finite_count_ && saturates_ && !(has_infinity_ && std::isinf(value))) --code;
    return std::signbit(value) ? code + sign_ : code;
  }

 private:
  unsigned nearest(long double magnitude) const {
    if (magnitude >= values_.back()) return finite_count_;
    const unsigned above = std::upper_bound(values_.begin(), values_.end(), magnitude) - values_.begin();
    const double middle = (values_[above - 1] + values_[above]) / 2;
    if (magnitude == middle) return above % 2 == 0 ? above : above - 1;
    return magnitude > middle ? above : above - 1;
  }

  unsigned sign_, nan_, finite_count_;
  bool has_infinity_, saturates_;
  std::vector<double> values_;
};

const NarrowFloat& narrow_float(tutti_type_t type) {
  static const NarrowFloat float16(5, 10, true, false, 0x7e00), bfloat16(8, 7, true, false, 0x7fc0),
      e4m3(4, 3, false, true, 0x7f), e5m2(5, 2, true, true, 0x7e);
  if (type == TUTTI_FLOAT16) return float16;
  if (type == TUTTI_BFLOAT16) return bfloat16;
  return type == TUTTI_FLOAT8_E4M3 ? e4m3 : e5m2;
}

template <class T>
T read(const void* element, size_t bytes = sizeof(T)) {
  T value{};
  std::memcpy(&value, element, bytes);
  return value;
}

template <class T>
void write(T value, void* element, size_t bytes = sizeof(T)) {
  std::memcpy(element, &value, bytes);
}

std::string show(tutti_type_t type, const uint8_t* element) {
  char text[64];
  std::snprintf(text, sizeof text, "%.21Lg (0x", decode(type, element));
  std::string shown = text;
  for (size_t i = element_bytes(type); i-- > 0;) {
    std::snprintf(text, sizeof text, "%02x", element[i]);
    shown += text;
  }
  return shown + ")";
}

}  // namespace

size_t element_bytes(tutti_type_t type) { return all_types[type].bytes; }
const char* type_name(tutti_type_t type) { return all_types[type].name; }
bool is_integer(tutti_type_t type) { return type <= TUTTI_UINT64; }

long double decode(tutti_type_t type, const void* element) {
  if (type == TUTTI_INT8) return read<int8_t>(element);
  if (type == TUTTI_INT16) return read<int16_t>(element);
  if (type == TUTTI_INT32) return read<int32_t>(element);
  if (type == TUTTI_INT64) return read<int64_t>(element);
  if (type == TUTTI_FLOAT32) return read<float>(element);
  if (type == TUTTI_FLOAT64) return read<double>(element);
  if (type == TUTTI_LONG_DOUBLE) return read<long double>(element);
  const uint64_t bits = read<uint64_t>(element, element_bytes(type));
  return is_integer(type) ? bits : narrow_float(type).decode(bits);
}

void encode(tutti_type_t type, long double value, void* element) {
  if (is_integer(type)) return write(static_cast<__int128>(value), element, element_bytes(type));
  if (std::isnan(value)) value = NAN;
  if (type == TUTTI_FLOAT32) return write(static_cast<float>(value), element);
  if (type == TUTTI_FLOAT64) return write(static_cast<double>(value), element);
  if (type == TUTTI_LONG_DOUBLE) {
    std::memset(element, 0, sizeof value);
    return write(value, element, LDBL_MANT_DIG == 64 ? 10 : sizeof value);
  }
  write(uint64_t{narrow_float(type).encode(value)}, element, element_bytes(type));
}

Bytes encode_all(tutti_type_t type, const std::vector<long double>& values) {
  Bytes bytes(values.size() * element_bytes(type));
  for (size_t i = 0; i < values.size(); ++i) encode(type, values[i], &bytes[i * element_bytes(type)]);
  return bytes;
}

Bytes random_elements(tutti_type_t type, size_t count, std::mt19937_64& random, unsigned wild_one_in) {
  static constexpr long double extremes[] = {
      0, 0, 1, INFINITY, NAN, 65504, FLT_MAX, FLT_TRUE_MIN, DBL_MAX, DBL_TRUE_MIN, LDBL_MAX, LDBL_TRUE_MIN};
  const size_t size = element_bytes(type);
  Bytes bytes(count * size);
  for (size_t i = 0; i < count; ++i) {
    uint8_t* element = &bytes[i * size];
    const bool wild = wild_one_in != 0 && random() % wild_one_in == 0;
    const int sign = random() % 2 ? 1 : -1;
    // Not every bit pattern is a long double.
    if (is_integer(type) || (wild && type != TUTTI_LONG_DOUBLE && random() % 2)) {
      write(uint64_t{random()}, element, size);
    } else if (wild) {
      encode(type, sign * extremes[random() % std::size(extremes)], element);
    } else {
      encode(type, sign * (0.5L + random() * 0x1.4p-64L), element);
    }
  }
  return bytes;
}

std::string difference(tutti_type_t type, const void* actual, const void* expected, size_t count) {
  const size_t size = element_bytes(type);
  if (count == 0 || std::memcmp(actual, expected, count * size) == 0) return "";
  const auto *is = static_cast<const uint8_t*>(actual), *should = static_cast<const uint8_t*>(expected);
  const size_t index = (std::mismatch(is, is + count * size, should).first - is) / size;
  return std::string(type_name(type)) + " element " + std::to_string(index) + " of " + std::to_string(count) + " is " +
         show(type, is + index * size) + ", not " + show(type, should + index * size);
}

}  // namespace tutti::reference
