// A communicator's sends and receives of one group call, as one batch of Tutti's.
#pragma once

#include "calls.h"

namespace tutti::nccl {

// All are on the host or all on the GPU, where `stream` is the communicator's wrapper, locked and set to the first
// call's native stream. The calls must live until a host stream has completed them.
void issue_transfers(std::span<Call> calls, tutti_stream_t stream);

}  // namespace tutti::nccl
