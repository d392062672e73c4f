// The limbs of an integer average, at rank counts that no job here could have.
#include "cpu/average.h"

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/reference.h"

namespace tutti::kernels {
namespace {

// `others` ranks hold `usual`, and one holds `odd`.
long double mean_through_limbs(tutti_type_t type, long double usual, uint32_t others, long double odd) {
  const LimbFormat format = limbs_for(type, others + 1);
  const size_t limb_bytes = reference::element_bytes(format.type);
  reference::Bytes limbs(2 * format.count * limb_bytes), mean(reference::element_bytes(type));
  split_into_limbs(type, others + 1, limbs.data(), reference::encode_all(type, {usual, odd}).data(), 2);
  for (size_t limb = 0; limb < format.count; ++limb) {
    const long double sum = reference::decode(format.type, &limbs[limb * limb_bytes]) * others +
                            reference::decode(format.type, &limbs[(format.count + limb) * limb_bytes]);
    reference::encode(format.type, sum, &limbs[limb * limb_bytes]);
  }
  divide_limbs(type, others + 1, mean.data(), limbs.data(), 1);
  return reference::decode(type, mean.data());
}

TEST(IntegerAverage, IsExactAtTheEndsOfEveryType) {
  for (tutti_type_t type = TUTTI_INT8; type <= TUTTI_UINT64; ++type) {
    const long double range = std::ldexp(1.0L, 8 * static_cast<int>(reference::element_bytes(type)));
    const long double least = type % 2 == 0 ? -range / 2 : 0, most = least + (range - 1);
    const long double values[] = {least, least + 1, least + range / 2 - 1, least + range / 2, most - 1, most};
    for (const uint32_t others : {0U, 1U, 2U, 6U, 32767U, 32768U, 131071U, 2147483646U}) {
      for (const long double usual : values) {
        for (const long double odd : values) {
          const __int128 sum = static_cast<__int128>(usual) * others + static_cast<__int128>(odd);
          const __int128 toward_zero = sum / (others + 1);
          EXPECT_EQ(mean_through_limbs(type, usual, others, odd), static_cast<long double>(toward_zero))
              << reference::type_name(type) << ": " << others << " of " << usual << ", and " << odd;
        }
      }
    }
  }
}

}  // namespace
}  // namespace tutti::kernels
