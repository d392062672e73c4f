#include "element.h"

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace tutti::bench {
namespace {

struct Codec {
  int precision_bits;
  void (*store)(long double, std::byte*);
  long double (*load)(const std::byte*);
};

template <class T>
struct Native {
  static void store(long double value, std::byte* to) {
    const auto element = static_cast<T>(value);
    std::memcpy(to, &element, sizeof element);
  }
  static long double load(const std::byte* from) {
    T element;
    std::memcpy(&element, from, sizeof element);
    return static_cast<long double>(element);
  }
  static constexpr Codec the_codec{std::numeric_limits<T>::digits, store, load};
};

// Infinities and NaNs load as numbers beyond the type's range, which no check expects.
template <class Bits, int exponent_bits, int fraction_bits>
struct NarrowFloat {
  static constexpr int exponent_bias = (1 << (exponent_bits - 1)) - 1;
  static constexpr int hidden_bit = 1 << fraction_bits;

  static void store(long double value, std::byte* to) {
    int bits = 0;
    if (value != 0) {
      const int exponent = std::ilogb(value);
      const int fraction = static_cast<int>(std::ldexp(value, fraction_bits - exponent)) - hidden_bit;
      bits = (exponent + exponent_bias) << fraction_bits | fraction;
    }
    Native<Bits>::store(bits, to);
  }
  static long double load(const std::byte* from) {
    const auto bits = static_cast<int>(Native<Bits>::load(from));
    const int fraction = bits % hidden_bit;
    const int exponent = (bits >> fraction_bits) % (1 << exponent_bits);
    const long double significand = exponent == 0 ? 2 * fraction : hidden_bit + fraction;
    const long double magnitude = std::ldexp(significand, exponent - exponent_bias - fraction_bits);
    return bits >> (exponent_bits + fraction_bits) ? -magnitude : magnitude;
  }
  static constexpr Codec the_codec{fraction_bits + 1, store, load};
};

// In the order of tutti_type_t.
constexpr Codec all_codecs[] = {
    Native<int8_t>::the_codec,
    Native<uint8_t>::the_codec,
    Native<int16_t>::the_codec,
    Native<uint16_t>::the_codec,
    Native<int32_t>::the_codec,
    Native<uint32_t>::the_codec,
    Native<int64_t>::the_codec,
    Native<uint64_t>::the_codec,
    NarrowFloat<uint16_t, 5, 10>::the_codec,
    NarrowFloat<uint16_t, 8, 7>::the_codec,
    Native<float>::the_codec,
    Native<double>::the_codec,
    Native<long double>::the_codec,
    NarrowFloat<uint8_t, 4, 3>::the_codec,
    NarrowFloat<uint8_t, 5, 2>::the_codec,
};
static_assert(sizeof all_codecs / sizeof(Codec) == TUTTI_TYPE_COUNT);

}  // namespace

int precision_bits(tutti_type_t type) { return all_codecs[type].precision_bits; }
void store_element(tutti_type_t type, long double value, std::byte* to) { all_codecs[type].store(value, to); }
long double load_element(tutti_type_t type, const std::byte* from) { return all_codecs[type].load(from); }

}  // namespace tutti::bench
