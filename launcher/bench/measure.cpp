#include "measure.h"

#include <tutti/tutti.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "test_data.h"

namespace tutti::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double trial_share = 0.1;  // Of a round.
constexpr double far_behind_ratio = 2;
constexpr size_t short_call_bytes = 256 << 10;
constexpr int max_iterations = 100'000;

// Ranks leave a barrier at different moments, which would outweigh a few short calls. The root also gets round.
int fewest_calls(const Call& call) {
  const size_t bytes = call.count * tutti_type_size(call.type) * (call.collective.has_blocks() ? call.ranks : 1);
  return bytes <= short_call_bytes ? std::min(2 * call.ranks, 16) : 1;
}

// This rank's time for one call. The barriers are the contender's own, so that it has finished all its work on every
// rank before the next one starts.
double time_calls(Contender& contender, const Call& call, const Options& options, int iterations) {
  int root = options.root.value_or(0);
  const size_t in_bytes = call.in_count * tutti_type_size(call.type);
  contender.begin_round(call);
  contender.barrier();
  auto start = Clock::now();
  for (int i = 0; i < iterations; ++i) {
    if (options.rewrite) {
      const auto paused = Clock::now();
      // Both bytes make an ordinary number in the floating-point types up to float64.
      std::memset(call.in, 0x3c + i % 2, in_bytes);
      start += Clock::now() - paused;
    }
    contender.run(call, root);
    // A fixed root would run ahead of the others, and the result would be a throughput.
    if (!options.root && ++root == call.ranks) root = 0;
  }
  const std::chrono::duration<double, std::micro> elapsed = Clock::now() - start;
  contender.barrier();
  contender.end_round();
  return elapsed.count() / iterations;
}

uint64_t count_wrong(Contender& contender, const Call& call, const Options& options, const TestData& data) {
  uint64_t wrong = 0;
  contender.begin_round(call);
  for (int i = 0; i < options.checks; ++i) {
    // Rank 0 is the root that a fault is least likely to show on, so it comes last.
    const int root = options.root.value_or(call.ranks - 1 - i % call.ranks);
    data.fill(call);
    contender.run(call, root);
    wrong += data.count_wrong(call, root, contender.result(call));
    contender.barrier();
  }
  contender.end_round();
  world().all_reduce(std::span(&wrong, 1), TUTTI_SUM);
  return wrong;
}

void check_and_warm_up(const Entrant& entrant, const Options& options) {
  const Call& call = entrant.call;
  if (entrant.part != Part::yardstick && call.collective.pattern != Pattern::barrier) {
    const TestData data(call, call.ranks, call.may_be_compressed);
    if (options.checks == 0) data.fill(call);
    if (options.checks > 0) entrant.timing.wrong = count_wrong(entrant.contender, call, options, data);
  }
  if (options.warmup_iterations > 0) time_calls(entrant.contender, call, options, options.warmup_iterations);
}

// For each entrant. 0 for a candidate that is out of the race, and keeps its trial as its only round.
std::vector<int> choose_iterations(std::span<const Entrant> entrants, const Options& options) {
  std::vector<int> iterations(entrants.size(), options.iterations.value_or(0));
  if (options.iterations) return iterations;
  std::vector<double> trials;
  double slowest_paired = 0;
  for (const Entrant& entrant : entrants) {
    trials.push_back(trial_us(entrant.contender, entrant.call, options));
    if (entrant.part == Part::paired) slowest_paired = std::max(slowest_paired, trials.back());
  }
  const double far_behind =
      std::max(options.round_us, far_behind_ratio * *std::min_element(trials.begin(), trials.end()));
  for (size_t i = 0; i < entrants.size(); ++i) {
    const double call_us = entrants[i].part == Part::paired ? slowest_paired : trials[i];
    if (entrants[i].part == Part::candidate && call_us > far_behind) {
      entrants[i].timing.round_us.push_back(call_us);
    } else {
      iterations[i] = static_cast<int>(
          std::clamp<double>(options.round_us / call_us, fewest_calls(entrants[i].call), max_iterations));
    }
  }
  return iterations;
}

}  // namespace

double trial_us(Contender& contender, const Call& call, const Options& options) {
  double call_us = 0;
  // A long trial may only mean that a rank lost its core for a moment, so a short call is tried twice.
  bool was_long = false;
  for (int calls = fewest_calls(call); calls < max_iterations;) {
    double us = time_calls(contender, call, options, calls);
    world().all_reduce(std::span(&us, 1), TUTTI_MAX);
    call_us = was_long ? std::min(call_us, us) : us;
    const bool is_long = call_us * calls >= trial_share * options.round_us;
    if (is_long && (was_long || us > 10'000)) break;
    if (!is_long) calls *= 4;
    was_long = is_long;
  }
  return call_us;
}

int race(std::span<const Entrant> entrants, const Options& options) {
  for (const Entrant& entrant : entrants) check_and_warm_up(entrant, options);
  const std::vector<int> iterations = choose_iterations(entrants, options);
  for (int round = 0; round < options.rounds; ++round) {
    for (size_t turn = 0; turn < entrants.size(); ++turn) {
      // Forwards and backwards, so that any two swap their order.
      const size_t index = round % 2 == 0 ? turn : entrants.size() - 1 - turn;
      const Entrant& entrant = entrants[index];
      if (iterations[index] == 0) continue;
      entrant.timing.round_us.push_back(time_calls(entrant.contender, entrant.call, options, iterations[index]));
    }
  }
  for (const Entrant& entrant : entrants) world().all_reduce(entrant.timing.round_us, TUTTI_MAX);
  return iterations[0];
}

Measurement measure(const Call& call, const Options& options, Contender& tutti, Contender* rival,
                    const Call& rival_call, std::span<const Yardstick> floors) {
  Measurement measurement;
  tutti.prepare(call);
  std::vector<Entrant> entrants{{tutti, call, Part::paired, measurement.tutti}};
  if (rival && rival->prepare(rival_call))
    entrants.push_back({*rival, rival_call, Part::paired, measurement.mpi.emplace()});
  measurement.floors.reserve(floors.size());
  for (const Yardstick& floor : floors) {
    if (!floor.contender->prepare(call)) continue;
    measurement.floors.push_back({floor.name});
    entrants.push_back({*floor.contender, call, Part::yardstick, measurement.floors.back().timing});
  }
  measurement.iterations = race(entrants, options);
  // One call of that floor is a round trip.
  for (NamedTiming& floor : measurement.floors) {
    if (floor.name != hand_over) continue;
    for (double& us : floor.timing.round_us) us /= 2;
  }
  return measurement;
}

}  // namespace tutti::bench
