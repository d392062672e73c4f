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
  static constexpr Codec kCodec{std::numeric_limits<T>::digits, store, load};
};

// Infinities and NaNs load as numbers beyond the type's range, which no check expects.
template <class Bits, int kExponentBits, int kFractionBits>
struct NarrowFloat {
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr int kHiddenBit = 1 << kFractionBits;

  static void store(long double value, std::byte* to) {
    int bits = 0;
    if (value != 0) {
      const int exponent = std::ilogb(value);
      const int fraction = static_cast<int>(std::ldexp(value, kFractionBits - exponent)) - kHiddenBit;
      bits = (exponent + kBias) << kFractionBits | fraction;
    }
    Native<Bits>::store(bits, to);
  }
  static long double load(const std::byte* from) {
    const auto bits = static_cast<int>(Native<Bits>::load(from));
    const int fraction = bits % kHiddenBit;
    const int exponent = (bits >> kFractionBits) % (1 << kExponentBits);
    const long double significand = exponent == 0 ? 2 * fraction : kHiddenBit + fraction;
    const long double magnitude = std::ldexp(significand, exponent - kBias - kFractionBits);
    return bits >> (kExponentBits + kFractionBits) ? -magnitude : magnitude;
  }
  static constexpr Codec kCodec{kFractionBits + 1, store, load};
};

// In the order of tutti_type_t.
constexpr Codec kCodecs[] = {
    Native<int8_t>::kCodec,
    Native<uint8_t>::kCodec,
    Native<int16_t>::kCodec,
    Native<uint16_t>::kCodec,
    Native<int32_t>::kCodec,
    Native<uint32_t>::kCodec,
    Native<int64_t>::kCodec,
    Native<uint64_t>::kCodec,
    NarrowFloat<uint16_t, 5, 10>::kCodec,
    NarrowFloat<uint16_t, 8, 7>::kCodec,
    Native<float>::kCodec,
    Native<double>::kCodec,
    Native<long double>::kCodec,
    NarrowFloat<uint8_t, 4, 3>::kCodec,
    NarrowFloat<uint8_t, 5, 2>::kCodec,
};
static_assert(sizeof kCodecs / sizeof(Codec) == TUTTI_TYPE_COUNT);

}  // namespace

int precision_bits(tutti_type_t type) { return kCodecs[type].precision_bits; }
void store_element(tutti_type_t type, long double value, std::byte* to) { kCodecs[type].store(value, to); }
long double load_element(tutti_type_t type, const std::byte* from) { return kCodecs[type].load(from); }

}  // namespace tutti::bench
