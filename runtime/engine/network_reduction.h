// What a group does before the network reduces for it. For the holder of the turn, on any path.
//
// At the first call for which the model chooses the network, the leaders join it, and all members agree on what it
// reduces. Before each such call they pass a barrier with the call's signature, which the network would not compare.
#pragma once

#include "engine/waiter.h"

namespace tutti {

// Blocks. The plan may turn out to be an ordinary one.
const Decision& enter_network(Communicator& communicator, Communicator::Turn& turn, const Call& call,
                              const Signature& signature, Runner runner);

// The call's plan, ready to run.
[[gnu::always_inline]] inline const Decision& plan_for(Communicator& communicator, Communicator::Turn& turn,
                                                       const Call& call, const Signature& signature, Runner runner) {
  const Decision& decision = turn.plans().find(call);
  if (decision.prepared->choice.algorithm != plan::Algorithm::in_network) [[likely]]
    return decision;
  return enter_network(communicator, turn, call, signature, runner);
}

}  // namespace tutti
