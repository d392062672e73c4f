// Carries the control plane's messages to a rank on another host over one connection after another: each arrives once,
// in order and unchanged. Only the control thread calls. After std::bad_alloc the call can be made again.
#pragma once

#include <list>

#include "peers/connection.h"

namespace tutti {

class Numbering {
 public:
  // Takes the messages over, and gives the connection all that it lacks. They are kept until they are acknowledged.
  void send(std::list<Message>& messages, Connection& connection);
  // The next `send` goes to another connection. A connection thus has no gap, and the receiver need only drop repeats.
  void start_over();

  // Turns what came from a connection back into the message. False for a repeat. Throws where bytes have changed.
  bool accept(Message& message);

  bool is_acknowledged() const { return kept_.empty(); }
  // Grows whenever a message has got through, in either direction.
  uint64_t progress() const { return arrived_ + acknowledged_; }

 private:
  void queue(Message& message, uint64_t number, Connection& connection);

  std::list<Message> kept_;
  size_t queued_ = 0;  // Of the kept ones.
  uint64_t acknowledged_ = 0;
  uint64_t arrived_ = 0;
  size_t unacknowledged_bytes_ = 0;
  bool owes_acknowledgement_ = false;
};

}  // namespace tutti
