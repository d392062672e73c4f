// Finds GPU backends for the C API.
#pragma once

#include "device/device.h"

namespace tutti {

// `function` is for messages.
const device::Backend& find_backend(const char* name, const char* function);

}  // namespace tutti
