// Turns two swapped handles into connected sockets, one per stream. Each side proves itself with the token from the
// other's handle. Nothing blocks: connect and accept give no sockets until they give all of them.
#pragma once

#include <optional>
#include <vector>

#include "endpoint.h"

namespace tutti::tcp {

class Handshake {
 public:
  Handshake(Endpoint& endpoint, const tutti_net_route_t& route);

  const Handle& handle() const { return handle_; }
  std::vector<Descriptor> connect(const void* peer_handle, size_t handle_bytes);
  std::vector<Descriptor> accept(const void* peer_handle, size_t handle_bytes);
  // Names the peer, the addresses known so far and the interface.
  std::string describe() const;

 private:
  struct Dial {
    Descriptor socket;
    size_t hello_bytes = 0;
    Token answer{};
    size_t answer_bytes = 0;
    int attempts = 0;
  };

  Handle read_handle(const void* data, size_t bytes, bool from_listener) const;
  // True once the stream is proven.
  bool advance(Dial& dial, uint32_t stream, const Handle& peer);
  void start(Dial& dial);
  void start_over_or_fail(Dial& dial, int error);
  [[noreturn]] void fail_to_connect(const std::string& cause) const;

  std::string peer_name_;
  Endpoint::Local& local_;
  std::optional<Address> remote_;
  Handle handle_{};
  std::optional<Listener::Invitation> invitation_;
  std::vector<Dial> dials_;
};

}  // namespace tutti::tcp
