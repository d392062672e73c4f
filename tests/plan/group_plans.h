// Shapes and whole groups' plans for the tests.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "plan/layout.h"
#include "plan/verifier.h"

namespace tutti::plan {

inline constexpr Collective all_collectives[] = {
    Collective::all_reduce,     Collective::reduce,     Collective::broadcast,     Collective::all_gather,
    Collective::reduce_scatter, Collective::all_to_all, Collective::gather,        Collective::scatter,
    Collective::barrier,        Collective::scan,       Collective::exclusive_scan};
inline constexpr Collective reducing_collectives[] = {Collective::all_reduce, Collective::reduce,
                                                      Collective::reduce_scatter, Collective::scan,
                                                      Collective::exclusive_scan};
inline constexpr Operator user_operators[] = {Operator::user_commutative, Operator::user_ordered};

enum class InPlace { none, all, mixed };

inline Shape hosts_of(int ranks_per_host, int size) {
  std::vector<int> hosts(size);
  for (int rank = 0; rank < size; ++rank) hosts[rank] = rank / ranks_per_host;
  return Shape(hosts);
}

inline Shape one_host(int size) { return hosts_of(size, size); }

// Everything that the verifier takes.
struct GroupPlans {
  GroupPlans(const Query& call, const Choice& chosen, const Shape& shape, int root = 0,
             InPlace in_place = InPlace::none)
      : query(call), choice(chosen) {
    for (int rank = 0; rank < shape.size(); ++rank) {
      const bool aliases = in_place == InPlace::all || (in_place == InPlace::mixed && (rank + shape.size()) % 3 != 0);
      roles.push_back({.rank = rank, .root = root, .in_place = aliases});
      plans.push_back(build(query.collective, choice, shape, roles.back()));
    }
  }

  // Empty if there is none.
  std::string fault() const { return verify(query, choice, roles, plans).value_or(""); }

  uint32_t most_scratch() const {
    uint32_t most = 0;
    for (const Plan& plan : plans) most = std::max(most, plan.scratch_chunks);
    return most;
  }

  Query query;
  Choice choice;
  std::vector<Role> roles;
  std::vector<Plan> plans;
};

inline GroupPlans forced_plans(Collective collective, Algorithm algorithm, const Shape& shape,
                               InPlace in_place = InPlace::none, size_t bytes = 64, Operator op = Operator::built_in) {
  const Query query{.collective = collective, .bytes = bytes, .forced = algorithm, .op = op};
  return {query, choose(query, shape, {}), shape, 0, in_place};
}

}  // namespace tutti::plan
