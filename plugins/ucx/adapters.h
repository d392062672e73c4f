// The network adapters that a UCP context uses.
#pragma once

#include <vector>

#include "library.h"

namespace tutti::ucx {

// As UCX_NET_DEVICES names them, sorted. Interfaces for TCP count only where there is no adapter for RDMA.
std::vector<std::string> adapters_of(ucp_context_h context);

}  // namespace tutti::ucx
