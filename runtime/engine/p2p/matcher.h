// Pairs receives with messages: by peer and tag, then in order. Both sides take constant time, however many wait,
// except that a receive with a wildcard searches the unexpected messages. It owns nothing and moves no data.
#pragma once

#include <tutti/tutti.h>

#include "engine/p2p/request.h"

namespace tutti {

class Matcher {
 public:
  // The oldest receive that takes such a message, or null.
  Request* find_receive(int peer, int tag) {
    Request* oldest = receives_.find(peer, static_cast<uint32_t>(tag));
    if (wildcards_ != 0) {
      for (const auto& [its_peer, its_tag] :
           {std::pair(peer, TUTTI_ANY_TAG), {TUTTI_ANY_RANK, tag}, {TUTTI_ANY_RANK, TUTTI_ANY_TAG}}) {
        Request* other = receives_.find(its_peer, static_cast<uint32_t>(its_tag));
        if (other != nullptr && (oldest == nullptr || other->age < oldest->age)) oldest = other;
      }
    }
    return oldest;
  }
  void add_receive(Request& receive) {
    receives_.add(receive, receive.peer, receive.signature.detail);
    receive.age = ++added_;
    wildcards_ += has_wildcard(receive) ? 1 : 0;
  }
  void remove_receive(Request& receive) {
    receives_.remove(receive);
    wildcards_ -= has_wildcard(receive) ? 1 : 0;
  }

  // The oldest unexpected message that the receive takes, or null. It waits no longer.
  Request* take_message(const Request& receive) {
    Request* found = has_wildcard(receive) ? find_message([&](const Request& message) {
      return (receive.peer == TUTTI_ANY_RANK || receive.peer == message.peer) &&
             (receive.tag() == TUTTI_ANY_TAG || receive.tag() == message.tag());
    })
                                           : messages_.find(receive.peer, receive.signature.detail);
    if (found == nullptr) return nullptr;
    messages_.remove(*found);
    found->arrival_hook.unlink();
    return found;
  }
  void add_message(Request& message) {
    messages_.add(message, message.peer, message.signature.detail);
    arrivals_.push_back(message);
  }
  template <typename Condition>
  Request* find_message(Condition holds) {
    const auto found = std::find_if(arrivals_.begin(), arrivals_.end(), holds);
    return found == arrivals_.end() ? nullptr : &*found;
  }

 private:
  static bool has_wildcard(const Request& receive) { return receive.peer < 0 || receive.tag() < 0; }

  RequestTable receives_;
  uint64_t added_ = 0;
  size_t wildcards_ = 0;
  RequestTable messages_;
  ListOfRequests<&Request::arrival_hook> arrivals_;
};

}  // namespace tutti
