// One listening socket, shared by all connections that an endpoint accepts on an address. A caller is handed to the
// connection whose token it presents; anyone else is dropped. Nothing blocks, and calls must not overlap.
#pragma once

#include <deque>
#include <vector>

#include "address.h"

namespace tutti::tcp {

// {0, 0} lets the kernel choose.
struct PortRange {
  uint16_t first = 0;
  uint16_t last = 0;
};

class Listener {
 public:
  // While it lives, the listener admits callers that present the token. It expects `streams` of them.
  class Invitation {
   public:
    Invitation(Listener& listener, const Token& token, size_t streams);
    Invitation(const Invitation&) = delete;
    ~Invitation();

    // Those that were admitted since the last call.
    std::vector<Descriptor> collect();

   private:
    friend class Listener;
    Listener& listener_;
    Token token_;
    size_t streams_;
    std::vector<Descriptor> sockets_;
  };

  Listener(const Address& ip, PortRange ports);

  const Address& address() const { return address_; }
  // Takes new callers from the kernel and reads what they have sent.
  void poll();

 private:
  struct Caller {
    Descriptor socket;
    Hello hello{};
    size_t hello_bytes = 0;
  };

  // True once the caller is dealt with, by admission or by refusal.
  bool hear(Caller& caller);

  Descriptor socket_;
  Address address_;
  std::vector<Invitation*> invitations_;
  size_t invited_streams_ = 0;
  std::deque<Caller> callers_;  // Those whose hello is incomplete, oldest first.
};

}  // namespace tutti::tcp
