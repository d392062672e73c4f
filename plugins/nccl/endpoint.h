// One rank's instance of the adapter, and how the functions of its two tables enter it. Exceptions end in these.
#pragma once

#include <mutex>
#include <set>

#include "background_calls.h"
#include "collnet.h"

struct tutti_net_endpoint {
  tutti_net_endpoint(const tutti_net_host_t& its_host, const char* path)
      : host(its_host),
        vendor(std::make_shared<tutti::nccl::Vendor>(path)),
        devices(vendor->usable_devices()),
        background_calls(host) {}

  const tutti::nccl::Device& device_at(int index) const {
    if (index < 0 || static_cast<size_t>(index) >= devices.size()) {
      throw tutti::nccl::Failure(vendor->description() + " has no usable device " + std::to_string(index));
    }
    return devices[static_cast<size_t>(index)];
  }

  const tutti_net_host_t& host;
  const std::shared_ptr<tutti::nccl::Vendor> vendor;
  const std::vector<tutti::nccl::Device> devices;
  std::shared_ptr<tutti::nccl::CollNet> collnet;
  std::string why_no_collnet;
  bool isolates_connections = true;
  tutti::nccl::BackgroundCalls
      background_calls;  // Ends first, so that the tables are finalized by close unless a background call is stuck.

  // NCCL moves all data of a rank from one thread, so a plugin may share state for that without locks. It makes and
  // closes comms on another.
  std::mutex mutex;
  std::set<tutti_net_connection*> connections;
  std::set<tutti_net_reducer*> reducers;
};

namespace tutti::nccl {

// The body gives false for AGAIN, or nothing.
template <typename Body>
tutti_net_status_t guarded(const tutti_net_host_t& host, const Body& body) {
  const LogScope scope(host);
  return plugin::guarded(body);
}

template <typename Body>
tutti_net_status_t locked(tutti_net_endpoint& endpoint, const Body& body) {
  const std::lock_guard lock(endpoint.mutex);
  return guarded(endpoint.host, body);
}

extern const tutti_net_reduction_t reduction_table;
// The caller holds the endpoint's mutex.
void forget_in_reducers(tutti_net_endpoint& endpoint, const tutti_net_memory* memory) noexcept;

}  // namespace tutti::nccl
