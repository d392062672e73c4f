// Turns two swapped handles into connected sockets, one per stream. Each side proves itself with the token from the
// other's handle. Nothing blocks: connect and accept give no sockets until they give all of them.
//
// Each rail gets the smaller of the two sides' numbers of streams, and a peer at most max_streams in all.
#pragma once

#include "dialer.h"
#include "reception.h"

namespace tutti::tcp {

class Handshake {
 public:
  Handshake(Endpoint& endpoint, const tutti_net_route_t& route);

  const Handle& handle() const { return handle_; }
  std::optional<Bundle> connect(const void* peer_handle, size_t handle_bytes);
  std::optional<Bundle> accept(const void* peer_handle, size_t handle_bytes);
  // Names the peer, and the address and interface by which it is known to be reached.
  std::string describe() const;

 private:
  std::vector<Endpoint::Local*> affordable_locals();
  void offer(Endpoint::Local& local);
  void note(const Failure& failure);
  Handle read_handle(const void* data, size_t bytes, bool from_listener) const;

  Endpoint& endpoint_;
  std::string peer_name_;
  Endpoint::Local& known_local_;
  std::vector<Endpoint::Local*> locals_;  // Those in the handle.
  std::optional<DescriptorBudget::Claim> claim_;
  Handle handle_{};
  std::optional<Reception> reception_;
  std::optional<Dialer> dialer_;
};

}  // namespace tutti::tcp
