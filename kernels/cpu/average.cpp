#include "cpu/average.h"

#include <cstring>

#include "scalar/average.h"

namespace tutti::kernels {
namespace {

template <class From, class Convert>
void convert_each(void* __restrict out, const void* __restrict in, size_t count, Convert convert) {
  for (size_t i = 0; i < count; ++i) {
    From from;
    std::memcpy(&from, static_cast<const char*>(in) + i * sizeof from, sizeof from);
    const auto to = convert(from);
    std::memcpy(static_cast<char*>(out) + i * sizeof to, &to, sizeof to);
  }
}

}  // namespace

LimbFormat limbs_for(tutti_type_t type, uint32_t ranks) {
  LimbFormat format{};
  with_limbs(type, ranks, [&]<class L>(L) { format = {L::limb_type, L::limb_count}; });
  return format;
}

void split_into_limbs(tutti_type_t type, uint32_t ranks, void* limbs, const void* in, size_t count) {
  with_limbs(type, ranks, [&]<class L>(L) {
    convert_each<typename L::Value>(limbs, in, count, [](typename L::Value value) { return L::of(value); });
  });
}

void divide_limbs(tutti_type_t type, uint32_t ranks, void* out, const void* sums, size_t count) {
  with_limbs(type, ranks, [&]<class L>(L) {
    convert_each<L>(out, sums, count, [ranks](const L& limbs) { return limbs.mean(ranks); });
  });
}

}  // namespace tutti::kernels
