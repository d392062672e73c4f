// A group's plans. A repeated call finds its plan with one comparison; a new size chooses again, and builds only if
// the choice is new. For the thread whose turn it is in the group.
#pragma once

#include <array>
#include <map>
#include <tuple>

#include "engine/call.h"
#include "engine/path.h"
#include "engine/services.h"
#include "plan/planner.h"

namespace tutti {

struct PreparedPlan {
  plan::Choice choice;
  plan::Plan plan;
  uint32_t longest_run = 1;
};

struct Decision {
  const PreparedPlan* prepared = nullptr;
  Path path = Path::interpreter;  // On host buffers.
};

// For each type, a bit for each built-in operator.
using OperatorSets = std::array<uint8_t, TUTTI_TYPE_COUNT>;
static_assert(TUTTI_OP_COUNT <= 8);

class PlanCache {
 public:
  PlanCache(const Services& services, const Membership& group);

  const plan::Shape& shape() const { return shape_; }

  // What the network reduces, the same on all members. Until they have asked it, everything.
  OperatorSets network_operators{};

  // Valid until the next call. A premul_sum call gets an out-of-place plan, since its input is staged.
  Decision find(const Call& call) {
    const size_t count = call.has_private_counts() ? 0 : call.is_uneven() ? call.longest_count() : call.count;
    const Request request{count * type_bytes(call.type), call.root, call.kind, call.in_place && call.op != premul_sum,
                          (network_operators[static_cast<size_t>(call.type)] >> call.combining_op() & 1) != 0, call.op == premul_sum};
    Recent& recent = recent_[request.hash() % recent_.size()];
    if (recent.decision.prepared == nullptr || recent.request != request) [[unlikely]]
      recent = {request, decide(call, request)};
    return recent.decision;
  }

 private:
  struct Request {
    size_t bytes = 0;
    int root = 0;
    CallKind kind = CallKind::barrier;
    bool in_place = false;
    bool network_reduces = false;
    bool is_scaled = false;

    bool operator==(const Request&) const = default;
    size_t hash() const {
      return (bytes * 0x9e3779b97f4a7c15 >> 40) + static_cast<size_t>(root) + static_cast<size_t>(kind) * 5 +
             (in_place ? 3 : 0);
    }
  };
  struct Recent {
    Request request;
    Decision decision;
  };

  Decision decide(const Call& call, const Request& request);
  const PreparedPlan& prepare(const Call& call, const Request& request);

  const Services& services_;
  const Membership& group_;
  plan::Shape shape_;
  std::array<Recent, 32> recent_{};
  std::map<std::tuple<CallKind, plan::Algorithm, uint32_t, uint32_t, int, bool>, PreparedPlan> plans_;
};

}  // namespace tutti
