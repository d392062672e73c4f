// What the described machines and the mock libraries agree on.
#pragma once

#include <cstdint>

namespace tutti::test {

constexpr unsigned bus_of_gpu(unsigned gpu) { return 0x11 + gpu / 2 * 0x10 + gpu % 2; }

struct XgmiFacts {
  uint64_t weight, least_bandwidth, most_bandwidth;
};

// GPUs whose numbers differ by 3 modulo 8 have 4 links, which gives the ring 0 3 6 1 4 7 2 5. Those that differ by 1
// have one link with no bandwidth stated, by 4 two links, and by 2 a path of two hops.
constexpr XgmiFacts xgmi_between(unsigned a, unsigned b) {
  constexpr XgmiFacts by_distance[] = {{}, {13, 0, 0}, {30, 0, 0}, {15, 50'000, 200'000}, {41, 50'000, 100'000}};
  const unsigned distance = (a + 8 - b) % 8;
  return by_distance[distance <= 4 ? distance : 8 - distance];
}

}  // namespace tutti::test
