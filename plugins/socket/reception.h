// The accepting side of a handshake. It answers every caller that has the token, until the peer has said which of them
// it keeps.
#pragma once

#include <list>

#include "endpoint.h"

namespace tutti::tcp {

class Reception {
 public:
  explicit Reception(Endpoint& endpoint) : endpoint_(endpoint) {}

  void invite(Listener& listener, const Token& own_token, size_t streams);
  // Repeated until it gives the streams.
  std::optional<Bundle> advance(const Token& peer_token);

 private:
  struct Guest {
    Descriptor socket;
    Rail* rail;
    Choice choice{};
    size_t choice_bytes = 0;
  };

  void answer(Descriptor socket, const Token& peer_token);
  // False once the peer has let go of it.
  static bool hear(Guest& guest);

  Endpoint& endpoint_;
  std::list<Listener::Invitation> invitations_;
  std::list<Guest> guests_;
};

}  // namespace tutti::tcp
