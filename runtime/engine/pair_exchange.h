// A rank's plan on two ranks, where that is at most one message each way and one copy. In this form,
// engine/host/pair_call.h runs a short call in three quarters of the time that walking its steps takes.
#pragma once

#include <optional>

#include "plan/plan.h"

namespace tutti {

struct PairExchange {
  // One chunk, from the input to the output.
  struct Move {
    bool is_made = false;
    uint8_t from = 0;
    uint8_t to = 0;
  };

  Move send;
  Move copy;
  Move receive;
  bool folds = false;  // The receive combines its message with `from`. Each holds one rank's contribution.
};

// Takes the plan out of place, which serves in place too as long as its message has left before the other is stored.
inline std::optional<PairExchange> as_pair_exchange(const plan::Plan& plan) {
  using enum plan::Action;
  if (plan.round_ends.size() != 1 || plan.chunk_count != 1) return {};
  PairExchange exchange;
  for (const plan::Step& step : plan.steps) {
    PairExchange::Move& move = step.action == send   ? exchange.send
                               : step.action == copy ? exchange.copy
                                                     : exchange.receive;
    if (step.action == reduce || step.action == network_reduce || step.run != 1 || move.is_made ||
        (step.action == recv_reduce && step.from_terms + step.peer_terms != 2) ||
        (step.action != recv && step.from.buffer != plan::Buffer::input) ||
        (step.action != send && step.to.buffer != plan::Buffer::output))
      return {};
    move = {true, static_cast<uint8_t>(step.from.index), static_cast<uint8_t>(step.to.index)};
    exchange.folds |= step.action == recv_reduce;
  }
  return exchange;
}

}  // namespace tutti
