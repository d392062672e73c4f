// What a file in algorithms/ gives the table in planner.cpp: one recipe for each collective that it serves.
//
// To add an algorithm:
// 1. Write algorithms/<name>.cpp, and list it in CMakeLists.txt. For each collective, one function writes a rank's
//    steps to a Builder, one gives its scratch and phases to an Estimate, and a Recipe names both. two_shot.cpp is a
//    short example, and stages.h lists the stages that can be reused.
// 2. Add it here, to Algorithm in planner.h and to the table in planner.cpp. Put it before `rails`, or host calls take
//    it only if forced.
// 3. Add its name to EachCollectiveOffersTheDocumentedOnes in tests/plan, and to docs/reference/algorithms.md. The
//    other tests find it by themselves.
#pragma once

#include <span>

#include "plan/builder.h"
#include "plan/estimate.h"

namespace tutti::plan {

// Both functions may count on at least two ranks.
struct Recipe {
  Collective collective;
  void (*build)(Builder&);
  void (*estimate)(Estimate&);
  bool uneven = false;        // Serves Query::uneven.
  bool reproducible = false;  // Serves Query::reproducible. It matters only where the collective reduces.
  // The most demanding kind that it serves. For a user operator, receive_then_reduce() replaces its recv_reduce steps.
  Operator op = Operator::built_in;
};

// Null if the algorithm cannot serve the call.
const Recipe* recipe_for(Algorithm algorithm, const Query& query, const Shape& shape, const InNetwork& in_network);
// By time, unless one has too many steps.
bool is_better(const Choice& a, const Choice& b);

std::span<const Recipe> direct_recipes();
std::span<const Recipe> two_shot_recipes();
std::span<const Recipe> star_recipes();
std::span<const Recipe> recursive_doubling_recipes();
std::span<const Recipe> halving_doubling_recipes();
std::span<const Recipe> ring_recipes();
std::span<const Recipe> tree_recipes();
std::span<const Recipe> double_tree_recipes();
std::span<const Recipe> pairwise_recipes();
std::span<const Recipe> bruck_recipes();
std::span<const Recipe> two_level_recipes();
std::span<const Recipe> two_level_ring_recipes();
std::span<const Recipe> two_level_bruck_recipes();
std::span<const Recipe> in_network_recipes();
std::span<const Recipe> rails_recipes();
std::span<const Recipe> compressed_recipes();

}  // namespace tutti::plan
