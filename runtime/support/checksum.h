// Finds bytes that have changed on their way. It is XXH3, which is no defence against forgery.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tutti {

uint64_t checksum(const void* data, size_t bytes, uint64_t seed = 0);

}  // namespace tutti
