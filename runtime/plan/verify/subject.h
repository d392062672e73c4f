// The call that the verifier examines, and how its parts report a fault.
#pragma once

#include <span>
#include <stdexcept>
#include <string>

#include "plan/layout.h"
#include "plan/planner.h"

namespace tutti::plan {

// Thrown at the first fault, and turned into the result of verify().
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Subject {
  const Query& query;
  const Choice& choice;
  std::span<const Role> roles;
  std::span<const Plan> plans;

  Collective collective() const { return query.collective; }
  int size() const { return static_cast<int>(plans.size()); }
  int root() const { return roles[0].root; }
  // 0 for a buffer that the rank does not have.
  uint32_t chunks_in(int rank, Buffer buffer) const;
  // A rank's memory is a row of cells. Chunks that alias are the same cell.
  uint32_t cell_count(int rank) const;
  uint32_t cell(int rank, Chunk chunk) const;

  [[noreturn]] void fail(int rank, const std::string& what) const;
  [[noreturn]] void fail(int rank, const Step& step, const std::string& what) const;
};

std::string describe(Chunk chunk);

inline bool receives(const Step& step) { return step.action == Action::recv || step.action == Action::recv_reduce; }
inline bool has_peer(const Step& step) { return step.action != Action::copy && step.action != Action::reduce; }

inline std::span<const Step> steps_of_round(const Plan& plan, size_t round) {
  const uint32_t begin = round == 0 ? 0 : plan.round_ends[round - 1];
  return std::span(plan.steps).subspan(begin, plan.round_ends[round] - begin);
}

// All that one rank's plan can show alone: bounds, conflicts within rounds, and the form of uneven steps.
void check_form(const Subject& subject, int rank);

}  // namespace tutti::plan
