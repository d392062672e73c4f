// Prints each candidate's predicted and simulated time, and how much slower the model's choice is than the best.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>
#include <stdexcept>
#include <string>

#include "plan/layout.h"
#include "replay.h"
#include "shape_text.h"

namespace tutti::plan {
namespace {

// Longer simulations take minutes each.
constexpr double most_simulated_steps = 100'000;

struct Totals {
  std::vector<double> errors;     // The larger of predicted and simulated time, over the smaller.
  std::vector<double> slowdowns;  // The choice's simulated time, over the best.
  int skipped = 0;
};

void compare(const std::string& label, const Query& query, const Shape& shape, Totals& totals) {
  const Machine machine;
  const std::vector<Choice> all = candidates(query, shape, machine);
  double chosen_ns = 0, best_ns = std::numeric_limits<double>::max();
  std::printf("%s %s of %zu bytes\n", label.c_str(), name(query.collective).data(), query.bytes);
  for (const Choice& choice : all) {
    const bool is_chosen = &choice == all.data();
    if (!is_chosen && 1.0 * choice.steps * shape.size() > most_simulated_steps) {
      ++totals.skipped;
      continue;
    }
    const double ns = simulate(query, choice, shape, machine), ratio = choice.predicted_ns / ns;
    std::printf("  %-18s %12.1f us predicted %12.1f us simulated %6.2f\n", name(choice.algorithm).data(),
                choice.predicted_ns / 1000, ns / 1000, ratio);
    totals.errors.push_back(std::max(ratio, 1 / ratio));
    if (is_chosen) chosen_ns = ns;
    best_ns = std::min(best_ns, ns);
  }
  totals.slowdowns.push_back(chosen_ns / best_ns);
  std::printf("  The choice takes %.2f times the best.\n", chosen_ns / best_ns);
  std::fflush(stdout);
}

void summarise(const char* what, std::vector<double> ratios) {
  std::sort(ratios.begin(), ratios.end());
  const auto close = std::upper_bound(ratios.begin(), ratios.end(), 1.15) - ratios.begin();
  std::printf("%s: %td of %zu within 15%%; median %.2f, 90th percentile %.2f, worst %.2f\n", what, close, ratios.size(),
              ratios[ratios.size() / 2], ratios[ratios.size() * 9 / 10], ratios.back());
}

void compare_all(const std::vector<std::string>& shapes) {
  using enum Collective;
  if (shapes.empty()) throw std::invalid_argument("give at least one shape, such as 16x8");
  Totals totals;
  for (const std::string& label : shapes) {
    const Shape shape = parse_shape(label);
    for (const Collective collective : {all_reduce, reduce, broadcast, all_gather, reduce_scatter}) {
      for (const size_t buffer_bytes : {size_t{8} << 10, size_t{256} << 10, size_t{16} << 20}) {
        const size_t blocks = cuts_buffers(collective) ? 1 : shape.size();
        compare(label, {collective, std::max<size_t>(1, buffer_bytes / blocks)}, shape, totals);
      }
    }
  }
  summarise("Predicted against simulated", totals.errors);
  summarise("The choice against the best", totals.slowdowns);
  std::printf("%d candidates were too long to simulate.\n", totals.skipped);
}

}  // namespace
}  // namespace tutti::plan

int main(int argc, char** argv) {
  try {
    tutti::plan::compare_all({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "compare: %s.\n", error.what());
    return 1;
  }
}
