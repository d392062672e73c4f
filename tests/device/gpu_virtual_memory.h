// An application's memory from CUDA's virtual memory API, for the test driver. With HIP there is none.
#pragma once

#include <cstddef>

namespace tutti::test {

// On the current device, and sharable by a descriptor. Null where that cannot be had.
void* allocate_virtual(size_t bytes);
// False for other memory.
bool release_virtual(void* memory);

}  // namespace tutti::test
