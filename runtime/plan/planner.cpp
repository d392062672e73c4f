#include "plan/planner.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

#include "plan/host_estimate.h"
#include "plan/recipe.h"
#include "plan/user_operator.h"

namespace tutti::plan {
namespace {

struct Row {
  Algorithm algorithm;
  std::string_view name;
  std::span<const Recipe> (*recipes)();
};

// In the order of the enum, which also settles ties.
constexpr Row table[] = {
    {Algorithm::direct, "direct", direct_recipes},
    {Algorithm::two_shot, "two_shot", two_shot_recipes},
    {Algorithm::star, "star", star_recipes},
    {Algorithm::recursive_doubling, "recursive_doubling", recursive_doubling_recipes},
    {Algorithm::halving_doubling, "halving_doubling", halving_doubling_recipes},
    {Algorithm::ring, "ring", ring_recipes},
    {Algorithm::tree, "tree", tree_recipes},
    {Algorithm::double_tree, "double_tree", double_tree_recipes},
    {Algorithm::pairwise, "pairwise", pairwise_recipes},
    {Algorithm::bruck, "bruck", bruck_recipes},
    {Algorithm::two_level, "two_level", two_level_recipes},
    {Algorithm::two_level_ring, "two_level_ring", two_level_ring_recipes},
    {Algorithm::two_level_bruck, "two_level_bruck", two_level_bruck_recipes},
    {Algorithm::in_network, "in_network", in_network_recipes},
    {Algorithm::rails, "rails", rails_recipes},
    {Algorithm::compressed, "compressed", compressed_recipes},
};

constexpr auto algorithms = [] {
  std::array<Algorithm, std::size(table)> list{};
  for (size_t i = 0; i < list.size(); ++i) list[i] = table[i].algorithm;
  return list;
}();
static_assert(std::is_sorted(algorithms.begin(), algorithms.end()) &&
              static_cast<size_t>(algorithms.back()) == algorithms.size() - 1);

// A host's ranks share one link, so rails gain them nothing. Compression is chosen apart.
constexpr auto host_algorithms = std::span(algorithms).first(static_cast<size_t>(Algorithm::rails));

const Recipe* find_recipe(Algorithm algorithm, Collective collective, Operator op = Operator::built_in) {
  for (const Recipe& recipe : table[static_cast<size_t>(algorithm)].recipes()) {
    if (recipe.collective == collective && (op <= recipe.op || !reduces(collective))) return &recipe;
  }
  return nullptr;
}

// Nothing if the algorithm cannot serve the call.
std::optional<Choice> assess(Algorithm algorithm, const Query& query, const Shape& shape, const Machine& machine) {
  const Recipe* recipe = recipe_for(algorithm, query, shape, machine.in_network);
  if (recipe == nullptr) return std::nullopt;

  HostEstimate estimate(algorithm, query, shape, machine);
  if (shape.size() > 1) recipe->estimate(estimate);
  // Direct is the last resort of a reproducible call, however short its passes.
  if (!estimate.fits_scratch() && algorithm != Algorithm::direct) return std::nullopt;
  return estimate.result();
}

Choice best_uncompressed(const Query& query, const Shape& shape, const Machine& machine) {
  // For two ranks with a core each, the later algorithms only repeat the plans of the first two or add rounds.
  const bool is_pair = shape.size() <= 2 && machine.ranks_per_core <= 1 && !query.network_reduces;
  std::optional<Choice> best;
  for (const Algorithm algorithm : host_algorithms) {
    if (is_pair && best && algorithm > Algorithm::two_shot) break;
    const std::optional<Choice> choice = assess(algorithm, query, shape, machine);
    if (choice && (!best || is_better(*choice, *best))) best = choice;
  }
  return best.value();
}

bool may_compress(const Query& query, const Shape& shape) {
  // What a GPU combines in one step.
  constexpr int most_operands = 4096;
  const size_t blocks = cuts_buffers(query.collective) ? 1 : static_cast<size_t>(shape.size());
  return query.wire_share > 0 && shape.host_count() > 1 && query.bytes > (least_compressed_bytes - 1) / blocks &&
         shape.host_count() + shape.most_on_a_host() <= most_operands;
}

void build_alone(Builder& plan) {
  if (plan.collective == Collective::barrier || plan.collective == Collective::exclusive_scan) return;
  if (reduces(plan.collective)) {
    plan.deliver({input(0)}, output(0));
  } else {
    plan.copy(input(0), output(0));
  }
}

void require_member(const char* what, int rank, const Shape& shape) {
  if (rank >= 0 && rank < shape.size()) return;
  throw std::invalid_argument(std::string("A plan's ") + what + " is " + std::to_string(rank) +
                              ", but must be from 0 to " + std::to_string(shape.size() - 1) + ".");
}

}  // namespace

const Recipe* recipe_for(Algorithm algorithm, const Query& query, const Shape& shape, const InNetwork& in_network) {
  const Recipe* recipe = find_recipe(algorithm, query.collective, query.op);
  if (recipe == nullptr) return nullptr;
  const bool has_blocks = !cuts_buffers(query.collective) && query.collective != Collective::barrier;
  if (query.uneven && has_blocks && !recipe->uneven) return nullptr;
  if (query.reproducible && reduces(query.collective) && !recipe->reproducible) return nullptr;
  const bool network_serves = query.network_reduces && in_network.rails > 0 && shape.host_count() > 1;
  if (algorithm == Algorithm::in_network && !network_serves) return nullptr;
  if (algorithm == Algorithm::compressed && !may_compress(query, shape)) return nullptr;
  return recipe;
}

bool is_better(const Choice& a, const Choice& b) {
  return std::max(a.steps, b.steps) > most_preferred_steps ? a.steps < b.steps : a.predicted_ns < b.predicted_ns;
}

std::span<const Algorithm> all_algorithms() { return algorithms; }

std::string_view name(Algorithm algorithm) { return table[static_cast<size_t>(algorithm)].name; }

std::string_view name(Collective collective) {
  constexpr std::string_view names[] = {"all_reduce",     "reduce",     "broadcast",     "all_gather",
                                        "reduce_scatter", "all_to_all", "gather",        "scatter",
                                        "barrier",        "scan",       "exclusive_scan"};
  static_assert(std::size(names) == collective_count);
  return names[static_cast<size_t>(collective)];
}

std::optional<Algorithm> parse_algorithm(std::string_view text) {
  for (const Row& row : table) {
    if (row.name == text) return row.algorithm;
  }
  return std::nullopt;
}

bool serves(Algorithm algorithm, Collective collective) { return find_recipe(algorithm, collective) != nullptr; }

std::vector<Choice> candidates(const Query& query, const Shape& shape, const Machine& machine) {
  std::vector<Choice> found;
  for (const Algorithm algorithm : algorithms) {
    const std::optional<Choice> choice = assess(algorithm, query, shape, machine);
    if (!choice || algorithm == Algorithm::rails) continue;
    const auto worse = [&](const Choice& other) { return is_better(*choice, other); };
    found.insert(std::find_if(found.begin(), found.end(), worse), *choice);
  }
  return found;
}

std::optional<Choice> choose_compression(const Query& query, const Shape& shape, const Machine& machine) {
  if (!may_compress(query, shape)) return std::nullopt;
  Machine ideal = machine;
  ideal.ranks_per_core = 1;
  ideal.local.ns_per_byte = std::min(machine.local.ns_per_byte, machine.remote.ns_per_byte);
  const std::optional<Choice> choice = assess(Algorithm::compressed, query, shape, ideal);
  if (!choice || !is_better(*choice, best_uncompressed(query, shape, ideal))) return std::nullopt;
  return assess(Algorithm::compressed, query, shape, machine);
}

Choice choose(const Query& query, const Shape& shape, const Machine& machine) {
  if (query.forced) {
    if (const std::optional<Choice> choice = assess(*query.forced, query, shape, machine)) return *choice;
  }
  if (const std::optional<Choice> choice = choose_compression(query, shape, machine)) return *choice;
  return best_uncompressed(query, shape, machine);
}

Plan build(Collective collective, const Choice& choice, const Shape& shape, const Role& role) {
  const Recipe* recipe = find_recipe(choice.algorithm, collective, choice.op);
  if (recipe == nullptr) {
    throw std::invalid_argument(
        std::string(name(choice.algorithm)) + " has no form for " + std::string(name(collective)) +
        (choice.op == Operator::built_in ? "" : " with this operator") + ". Take the choice from choose().");
  }
  if (choice.pipeline_depth == 0) throw std::invalid_argument("A plan's pipeline depth must be at least 1.");
  require_member("rank", role.rank, shape);
  if (only_root_has_input(collective) || only_root_has_output(collective)) require_member("root", role.root, shape);

  Builder plan(collective, choice, shape, role);
  if (shape.size() == 1) {
    build_alone(plan);
  } else {
    recipe->build(plan);
  }
  if (choice.op == Operator::built_in) return plan.finish();
  return receive_then_reduce(plan.finish(), role.rank);
}

}  // namespace tutti::plan
