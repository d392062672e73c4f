#include "measure.h"

#include <tutti/tutti.hpp>

#include <algorithm>
#include <chrono>

#include "test_data.h"

namespace tutti::bench {
namespace {

constexpr double kRoundUs = 10'000;
constexpr double kTrialUs = 1'000;
constexpr int kMaxIterations = 100'000;

struct Entrant {
  Contender& contender;
  Timing& timing;
};

// This rank's time for one call. The barriers are the contender's own, so that it has finished all its work on every
// rank before the other one starts.
double time_calls(Contender& contender, const Call& call, const Options& options, int iterations) {
  int root = options.root.value_or(0);
  contender.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < iterations; ++i) {
    contender.run(call, root);
    // A fixed root would run ahead of the others, and the result would be a throughput.
    if (!options.root && ++root == call.ranks) root = 0;
  }
  const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
  contender.barrier();
  return elapsed.count() / iterations;
}

uint64_t count_wrong(Contender& contender, const Call& call, const Options& options, const TestData& data) {
  uint64_t wrong = 0;
  for (int i = 0; i < options.checks; ++i) {
    // Rank 0 is the root that a fault is least likely to show on, so it comes last.
    const int root = options.root.value_or(call.ranks - 1 - i % call.ranks);
    data.fill(call);
    contender.run(call, root);
    wrong += data.count_wrong(call, root, contender.result(call));
    contender.barrier();
  }
  world().all_reduce(std::span(&wrong, 1), TUTTI_SUM);
  return wrong;
}

// As many calls as the slower contender makes in kRoundUs.
int choose_iterations(const std::vector<Entrant>& entrants, const Call& call, const Options& options) {
  double call_us = 0;
  for (int trial = 1; trial < kMaxIterations; trial *= 4) {
    call_us = 0;
    for (const Entrant& entrant : entrants)
      call_us = std::max(call_us, time_calls(entrant.contender, call, options, trial));
    world().all_reduce(std::span(&call_us, 1), TUTTI_MAX);
    if (call_us * trial >= kTrialUs) break;
  }
  return static_cast<int>(std::clamp<double>(kRoundUs / call_us, 1, kMaxIterations));
}

}  // namespace

Measurement measure(const Call& call, const Options& options, Contender& tutti, Contender* mpi) {
  Measurement measurement;
  tutti.prepare(call);
  std::vector<Entrant> entrants{{tutti, measurement.tutti}};
  if (mpi && mpi->prepare(call)) entrants.push_back({*mpi, measurement.mpi.emplace()});

  const TestData data(call, call.ranks);
  if (options.checks == 0) data.fill(call);
  for (const auto& [contender, timing] : entrants) {
    if (options.checks > 0 && call.collective.pattern != Pattern::kBarrier) {
      timing.wrong = count_wrong(contender, call, options, data);
    }
    if (options.warmup_iterations > 0) time_calls(contender, call, options, options.warmup_iterations);
  }

  measurement.iterations = options.iterations ? *options.iterations : choose_iterations(entrants, call, options);
  for (int round = 0; round < options.rounds; ++round) {
    for (size_t turn = 0; turn < entrants.size(); ++turn) {
      const Entrant& entrant = entrants[(turn + round) % entrants.size()];
      entrant.timing.round_us.push_back(time_calls(entrant.contender, call, options, measurement.iterations));
    }
  }
  for (const Entrant& entrant : entrants) world().all_reduce(entrant.timing.round_us, TUTTI_MAX);
  return measurement;
}

}  // namespace tutti::bench
