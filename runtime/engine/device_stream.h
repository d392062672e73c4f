// A stream for device buffers. A call launches one kernel on the native stream and returns. When that kernel announces
// itself, the stream's progress thread runs the call's plan: it posts stages to the kernel and moves slices over links.
#pragma once

#include "device/device.h"
#include "engine/device_job.h"
#include "engine/stream.h"

namespace tutti {

// Gives the way back to a held group, for a call that is captured.
using MakeGroupFinder = GroupFinder (*)(const GroupHold& hold);

// The native stream must outlive the result.
std::unique_ptr<Stream> make_device_stream(device::Device device, void* native, MakeGroupFinder make_finder);

}  // namespace tutti
