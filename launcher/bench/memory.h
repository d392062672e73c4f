// The benchmark's buffers, and the size of the process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tutti::bench {

using Buffer = std::unique_ptr<std::byte, void (*)(void*)>;

// Every page is touched, so that page faults are neither timed nor counted as growth.
Buffer allocate_buffer(size_t bytes, bool from_tutti);

uint64_t physical_memory_bytes();
// Both are 0 where /proc does not say.
uint64_t resident_bytes();
uint64_t peak_resident_bytes();

}  // namespace tutti::bench
