// The link to `tutti reducer` servers, across which it shards every message.
#pragma once

#include <memory>
#include <string>

#include "link/in_network/reduction_link.h"
#include "support/clock.h"
#include "support/secret.h"

namespace tutti {

struct ReducerAccess {
  std::string addresses;          // TUTTI_REDUCERS.
  std::string secret;             // TUTTI_SECRET. The reducers must know it, or the user's key.
  Secret rail_secret{};           // The same on the rail's leaders, and known to nobody else.
  std::string own_name;           // For messages, such as "rank 3 (node1)".
  Duration longest_silence = 5s;  // Of a reducer that owes an answer. TCP may need seconds to repair heavy loss.
  bool encrypts = false;
};

// Throws a setting error for a list that cannot be read. It looks up no names.
int count_reducers(const std::string& addresses);

// Waits for the name service.
std::unique_ptr<ReductionLink> make_reducer_link(const ReducerAccess& access);

}  // namespace tutti
