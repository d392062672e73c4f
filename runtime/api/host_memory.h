// Tells GPU memory from host memory in calls without a GPU stream, where the host would fault on it.
#pragma once

#include "device/device.h"

namespace tutti {

void probe_host_memory(const char* role, const void* buffer, size_t bytes);

// Throws an argument error, whose text lacks the call's name. It costs nothing on a machine without a GPU.
inline void check_host_memory(const char* role, const void* buffer, size_t bytes) {
  if (bytes != 0 && device::may_have_gpu()) [[unlikely]]
    probe_host_memory(role, buffer, bytes);
}

}  // namespace tutti
