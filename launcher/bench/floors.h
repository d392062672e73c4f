// What the machine itself needs to move data between two ranks of one host, with no library in the way.
// The floors take their turns in the same rounds as the libraries, since a virtual machine's cores move.
#pragma once

#include <vector>

#include "measure.h"

namespace tutti::bench {

// Collective on a world of two ranks on one host. The floors copy from `from` to `to`, which hold the largest size.
std::vector<Yardstick> make_floors(const std::byte* from, std::byte* to);

}  // namespace tutti::bench
