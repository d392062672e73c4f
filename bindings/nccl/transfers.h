// A communicator's sends and receives of one group call, as one batch of Tutti's.
//
// They may be on several streams. They start when all those streams have reached them, and all the streams wait for
// their end. A program captures all of the streams into one graph, or none.
#pragma once

#include "calls.h"

namespace tutti::nccl {

// All are on the host or all on the GPU, where `stream` is the communicator's wrapper, locked and set to the first
// call's native stream. The calls must live until a host stream has completed them.
void issue_transfers(std::span<Call> calls, tutti_stream_t stream);

}  // namespace tutti::nccl
