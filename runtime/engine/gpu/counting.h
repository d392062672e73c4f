// The host's side of gpu/call_sums.h.
#pragma once

#include <span>

#include "call/call.h"
#include "gpu/status.h"
#include "health/call_counters.h"

namespace tutti {

kernels::gpu::CallCount count_of(const Call& call, int ranks);
kernels::gpu::CallCount count_of(std::span<const tutti_transfer_t> batch);

// Brings a lane's counters up to what its kernels show. Calls never overlap.
class SumsReader {
 public:
  SumsReader(kernels::gpu::StatusPage& status, CallCounters& counters) : status_(status), counters_(counters) {}

  void copy_sums();
  // A group that has failed gives times that say nothing about its ranks.
  void offer_samples();

 private:
  kernels::gpu::StatusPage& status_;
  CallCounters& counters_;
  std::array<kernels::gpu::CallSums, kernels::gpu::batch_kind + 1> copied_{};
  uint64_t last_offered_ = 0;
};

}  // namespace tutti
