// The network adapters that a UCP context uses.
//
// The runtime sees them as one device. Each is also a spare device for failover, which once used costs a context and a
// worker until finalize.
#pragma once

#include <vector>

#include "library.h"

namespace tutti::ucx {

// As UCX_NET_DEVICES names them, sorted. Interfaces for TCP count only where there is no adapter for RDMA.
std::vector<std::string> adapters_of(ucp_context_h context);

}  // namespace tutti::ucx
