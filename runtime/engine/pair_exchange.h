// A rank's plan for a short call on two ranks, where that is at most one message each way and one copy. With the
// offsets worked out, engine/host/pair_call.h runs it in two thirds of the time that walking its steps takes.
#pragma once

#include <optional>

#include "call/call.h"
#include "link/link.h"
#include "plan/plan.h"

namespace tutti {

struct PairExchange {
  // In bytes. Data comes from the input, and goes to the output.
  struct Move {
    bool is_made = false;
    uint16_t from = 0;
    uint16_t to = 0;
  };

  uint16_t bytes = 0;  // Of each move.
  Move send;
  Move copy;
  Move receive;
  bool folds = false;  // The receive combines its message with `from`.
};

// Takes the plan out of place, which serves in place too as long as its message has left before the other is stored.
inline std::optional<PairExchange> as_pair_exchange(const plan::Plan& plan, size_t chunk_bytes) {
  using enum plan::Action;
  if (plan.round_ends.size() != 1 || plan.chunk_count != 1 || chunk_bytes > UINT16_MAX) return {};
  PairExchange exchange{.bytes = static_cast<uint16_t>(chunk_bytes)};
  for (const plan::Step& step : plan.steps) {
    PairExchange::Move& move = step.action == send   ? exchange.send
                               : step.action == copy ? exchange.copy
                                                     : exchange.receive;
    if (step.action == reduce || step.action == network_reduce || step.run != 1 || move.is_made ||
        (step.action != recv && step.from.buffer != plan::Buffer::input) ||
        (step.action != send && step.to.buffer != plan::Buffer::output))
      return {};
    move = {true, static_cast<uint16_t>(step.from.index * chunk_bytes),
            static_cast<uint16_t>(step.to.index * chunk_bytes)};
    exchange.folds |= step.action == recv_reduce;
  }
  return exchange;
}

}  // namespace tutti
