// A training loop that loses a rank and finishes. Usage: example_survive [RANK_THAT_DIES...]
//
//   tutti run -n 4 --respawn 1 example_survive   takes a replacement, and ends with the weights of an undisturbed run
//   tutti run -n 4 --survive example_survive     goes on with fewer ranks
//
// Where a replacement changes which ranks share a host, the exact same weights need TUTTI_REPRODUCIBLE=1.
#include <array>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>
#include <tutti/tutti.hpp>
#include <utility>

namespace {

constexpr int step_count = 200;
constexpr int sample_count = 120;

// The line y = slope * x + offset, which should come to be y = 3x + 1.
struct Model {
  double slope = 0;
  double offset = 0;
  int step = 0;
};

// The members share out the samples, so a smaller group still sees them all.
Model train_one_step(Model model, const tutti::Group& group) {
  std::array<double, 2> gradient{};
  for (int sample = group.rank(); sample < sample_count; sample += group.size()) {
    const double x = 2.0 * sample / sample_count - 1;
    const double error = model.slope * x + model.offset - (3 * x + 1);
    gradient[0] += error * x / sample_count;
    gradient[1] += error / sample_count;
  }
  group.all_reduce(gradient, TUTTI_SUM);
  return {model.slope - 0.2 * gradient[0], model.offset - 0.2 * gradient[1], model.step + 1};
}

tutti::SubGroup take_replacements(const tutti::Group& group, int count) {
  try {
    return group.grow(count);
  } catch (const tutti::Error& error) {
    // Without that many to come, go on as we are.
    if (error.code() == TUTTI_ERROR_NOT_FOUND) return group.grow(0);
    if (error.code() == TUTTI_ERROR_PEER || error.code() == TUTTI_ERROR_ABORTED) throw;
    // Trying again would not help.
    throw std::runtime_error(error.what());
  }
}

}  // namespace

int main(int argc, char** argv) {
  const bool is_replacement = std::getenv("TUTTI_JOIN") != nullptr;
  const bool expects_replacements = std::getenv("TUTTI_RESPAWN") != nullptr;
  const tutti::Session session = is_replacement ? tutti::Session::join() : tutti::Session();
  tutti::Group group = session.group();
  const int full_size = expects_replacements ? group.size() : 0;

  int fatal_step = argc == 1 && group.rank() == 0 ? 50 : -1;
  for (int i = 1; i < argc; ++i) {
    if (std::stoi(argv[i]) == group.rank()) fatal_step = 50 + i / 2;
  }

  Model model;
  std::optional<tutti::SubGroup> latest;
  const auto move_to = [&](tutti::SubGroup next) {
    group = tutti::Group(next.handle());
    latest = std::move(next);
  };
  for (bool has_failed = false, is_done = false; !is_done;) {
    // Outside the `try`: a rank whose shrink fails cannot go on.
    if (has_failed) move_to(group.shrink());
    try {
      if (group.size() < full_size) move_to(take_replacements(group, full_size - group.size()));
      // Ranks may be a step apart when one dies. Rank 0 has been here longest, so all go on from its model.
      model = group.broadcast(std::as_const(model), 0);
      for (; model.step < step_count; model = train_one_step(model, group)) {
        if (model.step == fatal_step && !is_replacement) std::raise(SIGKILL);
      }
      is_done = true;
    } catch (const tutti::Error& error) {
      std::printf("rank %d recovers at step %d, after: %s\n", group.rank(), model.step, error.what());
      has_failed = true;
    }
  }
  std::printf("rank %d finished with %d ranks: y = %.4f x + %.4f, or exactly %a x + %a\n", group.rank(), group.size(),
              model.slope, model.offset, model.slope, model.offset);
  return std::abs(model.slope - 3) + std::abs(model.offset - 1) < 1e-4 ? 0 : 1;
}
