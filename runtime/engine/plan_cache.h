// A group's plans. A repeated call finds its plan with one comparison; a new size chooses again, and builds only if
// the choice is new. For the thread whose turn it is in the group.
#pragma once

#include <array>
#include <map>
#include <tuple>

#include "call/call.h"
#include "call/membership.h"
#include "engine/pair_exchange.h"
#include "engine/select.h"
#include "link/mesh.h"
#include "plan/tuning.h"

namespace tutti {

// The same on every rank.
struct Planning {
  plan::Machine machine;
  plan::TuningTable tuning;
  std::optional<plan::Algorithm> forced_algorithm;
  bool reproducible = false;
  tutti_wire_t wire = uncompressed;  // TUTTI_COMPRESS.
};

struct PreparedPlan {
  plan::Choice choice;
  plan::Plan plan;
  std::optional<PairExchange> pair;
};

struct Decision {
  const PreparedPlan* prepared = nullptr;
  tutti_wire_t wire = uncompressed;        // Of the plan's wire chunks.
  Executor executor = Executor::messages;  // On host buffers,
  kernels::Reduce reduce = nullptr;        // with this kernel.
  std::optional<PairExchange> pair;        // Only beside Executor::short_messages.
};

// For each type, a bit for each built-in operator.
using OperatorSets = std::array<uint8_t, TUTTI_TYPE_COUNT>;
static_assert(TUTTI_OP_COUNT <= 8);

// The network goes by the type and operator in the signature.
inline bool has_operator(const OperatorSets& operators, const Call& call) {
  return without_wire(call.reduction.op) <= premul_sum &&
         (operators[static_cast<size_t>(call.type)] >> call.reduction.combining_op() & 1) != 0;
}

class PlanCache {
 public:
  PlanCache(const Planning& rank_planning, const Log& log, const Membership& group, const Mesh& mesh);

  const Planning& planning;
  const plan::Shape& shape() const { return shape_; }

  // What the network reduces, the same on all members. Until they have asked it, everything.
  void set_network_operators(const OperatorSets& operators) {
    has_asked_network_ = true;
    network_operators_ = operators;
    recent_ = {};
  }
  const OperatorSets& network_operators() const { return network_operators_; }
  bool has_asked_network() const { return has_asked_network_; }

  // Valid until the next call. A premul_sum call gets an out-of-place plan, since its input is staged.
  [[gnu::always_inline]] const Decision& find(const Call& call) {
    const Request request = request_for(call);
    Recent& recent = place_of(request, call);
    if (recent.request != request) [[unlikely]]
      recent = {request, decide(call, request.count)};
    return recent.decision;
  }
  // The same, but null where it would have to decide.
  [[gnu::always_inline]] const Decision* find_recent(const Call& call) {
    const Request request = request_for(call);
    const Recent& recent = place_of(request, call);
    return recent.request == request ? &recent.decision : nullptr;
  }

 private:
  struct Request {
    size_t count = 0;
    uint64_t rest = 0;  // All else that the decision depends on. Never 0.

    bool operator==(const Request&) const = default;
  };
  static Request request_for(const Call& call) {
    const size_t count = !call.is_uneven() ? call.count : call.has_private_counts() ? 0 : call.longest_count();
    return {count, uint64_t{static_cast<uint32_t>(call.root)} << 32 | static_cast<uint32_t>(call.kind) << 24 |
                       static_cast<uint32_t>(call.type) << 16 | static_cast<uint32_t>(call.reduction.op) << 8 |
                       (call.in_place ? 2U : 1U)};
  }
  struct Recent {
    Request request;
    Decision decision;
  };

  // The roots and placements of one call lie side by side, so that a rotating root keeps all its decisions.
  Recent& place_of(const Request& request, const Call& call) {
    const size_t first = (request.count + (request.rest << 32 & ~(uint64_t{3} << 32))) * 0x9e3779b97f4a7c15 >> 58;
    return recent_[(first + static_cast<size_t>(call.root) * 2 + (call.in_place ? 1 : 0)) % recent_.size()];
  }

  Decision decide(const Call& call, size_t count);
  const PreparedPlan& prepare(const Call& call, size_t bytes);

  const Log& log_;
  const Membership& group_;
  plan::Shape shape_;
  bool has_asked_network_ = false;
  OperatorSets network_operators_{};
  std::array<Recent, 64> recent_{};
  std::map<std::tuple<CallKind, plan::Algorithm, plan::Operator, uint32_t, uint32_t, int, bool>, PreparedPlan> plans_;
};

}  // namespace tutti
