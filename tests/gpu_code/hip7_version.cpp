#include "device/gpu_runtime.h"

static_assert(GPU_HAS_EVENT_NODES && GPU_HAS_USER_OBJECTS, "These are not the headers of HIP 7 or later.");
