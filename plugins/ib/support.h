// What every part of the verbs plugin uses. Failures are thrown, and plugin.cpp turns them into statuses.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string>

#include "../common/status.h"

namespace tutti::ib {

using plugin::Failure;
using plugin::PeerGone;

// The most ports over which one connection stripes, and the most queue pairs on each.
constexpr size_t max_rails = 8;
constexpr size_t max_queue_pairs = 16;
// The most ports from which the accepting side lets the other choose.
constexpr size_t max_offered_ports = 16;

// TUTTI_CROSS_NIC.
enum class Crossing : uint8_t { never, freely, if_needed };

// An address was not resolved in time. The call may be repeated.
struct TimedOut : Failure {
  using Failure::Failure;
};

struct Destroy {
  void operator()(ibv_device** list) const { ibv_free_device_list(list); }
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* domain) const { ibv_dealloc_pd(domain); }
  void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const { ibv_destroy_cq(queue); }
  void operator()(ibv_qp* pair) const { ibv_destroy_qp(pair); }
  void operator()(ibv_ah* address) const { ibv_destroy_ah(address); }
};

template <typename T>
using Owned = std::unique_ptr<T, Destroy>;

}  // namespace tutti::ib
