// What a group does before the network reduces for it, on any path. It goes in steps as MessageCall. Afterwards the
// call's plan must be looked up again, and may turn out to be an ordinary one.
//
// At the first call for which the model chooses the network, the leaders join it, and all members agree on what it
// reduces. Before each such call they pass a barrier with the call's signature, which the network would not compare.
#pragma once

#include "engine/host/message_call.h"

namespace tutti {

class NetworkEntry {
 public:
  NetworkEntry(Turn& turn, const plan::Shape& shape, int rails);
  ~NetworkEntry();

  bool step();

 private:
  class Joining;

  void exchange(CallKind kind, const void* in, void* out, size_t count, tutti_type_t type, tutti_op_t op = TUTTI_SUM);

  Turn& turn_;
  std::unique_ptr<Joining> joining_;  // At the first such call.
  Call call_;
  std::optional<MessageCall> exchange_;
};

}  // namespace tutti
