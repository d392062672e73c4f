// The reduction table of net.h, on a plugin's CollNet table.
#include <cstring>

#include "endpoint.h"
#include "reducer.h"

struct tutti_net_reducer {
  tutti_net_endpoint& endpoint;
  tutti::nccl::Reducer member;
};

namespace tutti::nccl {
namespace {

// A reduction has no peer that could close it.
template <typename Body>
tutti_net_status_t reducing(tutti_net_endpoint& endpoint, const Body& body) {
  const tutti_net_status_t status = locked(endpoint, body);
  return status == TUTTI_NET_CLOSED ? TUTTI_NET_ERROR : status;
}

tutti_net_status_t prepare(tutti_net_endpoint_t* endpoint, int device, tutti_net_reducer_t** out, void* handle,
                           size_t* handle_bytes) {
  return reducing(*endpoint, [&] {
    if (!endpoint->collnet) throw Failure(endpoint->why_no_collnet);
    const CollNet::Port port = endpoint->collnet->port_of(endpoint->device_at(device));
    Reducer::Invitation invitation;
    // NOLINTNEXTLINE(modernize-make-unique): before version 16, clang needs braces for an aggregate
    std::unique_ptr<tutti_net_reducer> reducer(
        new tutti_net_reducer{*endpoint, {endpoint->collnet, port, endpoint->background_calls, invitation}});
    endpoint->reducers.insert(reducer.get());
    std::memcpy(handle, &invitation, sizeof invitation);
    *handle_bytes = sizeof invitation;
    *out = reducer.release();
  });
}

tutti_net_status_t join(tutti_net_reducer_t* reducer, const void* const* handles, int rank, int size) {
  return reducing(reducer->endpoint, [&] { return reducer->member.join(handles, rank, size); });
}

int supports(tutti_net_reducer_t* reducer, int32_t type, int32_t op) {
  return reducing(reducer->endpoint, [&] { return reducer->member.supports(type, op); }) == TUTTI_NET_OK;
}

tutti_net_status_t all_reduce(tutti_net_reducer_t* reducer, const void* in, tutti_net_memory_t* in_memory, void* out,
                              tutti_net_memory_t* out_memory, size_t count, int32_t type, int32_t op,
                              tutti_net_request_t** request) {
  return reducing(reducer->endpoint, [&] {
    return reducer->member.all_reduce(in, in_memory, out, out_memory, count, type, op, *request);
  });
}

tutti_net_status_t test(tutti_net_reducer_t* reducer, tutti_net_request_t* request) {
  return reducing(reducer->endpoint, [&] { return reducer->member.test(request); });
}

tutti_net_status_t leave(tutti_net_reducer_t* reducer) {
  tutti_net_endpoint& endpoint = reducer->endpoint;
  const std::lock_guard lock(endpoint.mutex);
  const tutti_net_status_t status = guarded(endpoint.host, [&] { return reducer->member.leave(); });
  if (status != TUTTI_NET_AGAIN) {
    endpoint.reducers.erase(reducer);
    delete reducer;
  }
  return status;
}

}  // namespace

const tutti_net_reduction_t reduction_table = {prepare, join, supports, all_reduce, test, leave};

void forget_in_reducers(tutti_net_endpoint& endpoint, const tutti_net_memory* memory) noexcept {
  for (tutti_net_reducer* reducer : endpoint.reducers) reducer->member.forget(memory);
}

}  // namespace tutti::nccl
