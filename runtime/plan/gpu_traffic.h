// The messages that a GPU call's plans make of its windows. Pure, and meant for tests and tools. For even calls.
#pragma once

#include "gpu/windows.h"
#include "plan/gpu.h"

namespace tutti::plan {

// With elements of one byte.
kernels::gpu::Windows windows_of(const Query& query, const GpuChoice& chosen, uint32_t chunk_count);

// What one step moves in one window: so many messages of equal length.
struct Messages {
  size_t count;
  size_t bytes;
};
Messages messages_of(Collective collective, const kernels::gpu::Windows& windows, size_t window, const Step& step);

// Neighbours in a host's ring share an adapter where there are too few. Numbered from 0 on each host.
int adapter_of(const Shape& shape, int adapters, int rank);

struct GpuTraffic {
  // Half of the bytes travel in slices of at least this length: between hosts, or within the only host.
  size_t slice_bytes = 0;
  size_t busiest_adapter_bytes = 0;  // Sent.
};

// Builds every rank's plan, one at a time.
GpuTraffic count_traffic(const Query& query, const GpuChoice& chosen, const Shape& shape, const GpuMachine& machine,
                         int root = 0);

}  // namespace tutti::plan
