// Makes and closes one connection's comms, on a thread that serves no other connection. That has two reasons:
// - Plugins share state among the comms that one thread has made. aws-ofi-nccl fails them all when one is closed with
//   requests posted, and HPC-X's UCX layer goes on serving a closed one's receives along with the others.
// - That layer's accept and close wait for the peer.
//
// The calls are those of net.h, with false for AGAIN. They never overlap.
#pragma once

#include <future>

#include "background_calls.h"
#include "connection.h"

namespace tutti::nccl {

class Lifetime {
 public:
  // Listens. Unless `is_isolated`, the comms are made on the calling thread, and only closed on their own.
  Lifetime(BackgroundCalls& calls, bool is_isolated, const std::shared_ptr<Vendor>& vendor, const Device& device,
           const std::string& peer_name, Connection::Invitation& invitation);

  bool join(const void* peer_invitation, size_t bytes);
  // Null until join has given true, and once close has been called.
  Connection* connection() const { return is_joined_ ? connection_.get() : nullptr; }
  // Also true once it has waited long enough. The plugin then keeps the thread and the slots.
  bool close(const tutti_net_host_t& host);

 private:
  std::future<bool> start(std::function<bool()> step);

  std::string peer_name_;
  bool is_isolated_;
  bool is_joined_ = false;
  bool has_borrowed_buffers_ = false;
  std::shared_ptr<Connection> connection_;
  std::future<bool> step_;
  BackgroundCalls::Done closed_;
  std::chrono::steady_clock::time_point closing_since_;
  BackgroundCalls::Thread thread_;
};

}  // namespace tutti::nccl
