// A training loop that loses a rank and finishes. Usage: example_survive [RANK_THAT_DIES...]
//
// mpirun ends the whole job when a rank dies, unless it is told otherwise:
//   Open MPI 4: mpirun --mca orte_enable_recovery 1 --mca orte_abort_on_non_zero_status 0
//                      --mca orte_allowed_exit_without_sync 1 -n 4 example_survive
//   Open MPI 5: mpirun --runtime-options recoverable -n 4 example_survive
#include <array>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <optional>
#include <string>
#include <tutti/tutti.hpp>
#include <vector>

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
  return {model.slope - 0.5 * gradient[0], model.offset - 0.5 * gradient[1], model.step + 1};
}

}  // namespace

int main(int argc, char** argv) {
  const tutti::Session session;
  const int me = tutti::world().rank();
  int fatal_step = argc == 1 && me == 0 ? 50 : -1;
  for (int i = 1; i < argc; ++i) {
    if (std::stoi(argv[i]) == me) fatal_step = 50 + i / 2;
  }

  tutti::Group group = tutti::world();
  std::optional<tutti::SubGroup> survivors;
  // Entry n is the model after the group's call n. Ranks may be a call apart when one dies.
  std::vector<Model> after_call{Model{}};
  while (after_call.back().step < step_count) {
    if (after_call.back().step == fatal_step) std::raise(SIGKILL);
    try {
      after_call.push_back(train_one_step(after_call.back(), group));
    } catch (const tutti::Error& error) {
      survivors = group.shrink();
      group = tutti::Group(survivors->handle());
      after_call = {after_call[group.shrink_point()]};
      std::printf("rank %d goes on from step %d with %d ranks, after: %s\n", me, after_call[0].step, group.size(),
                  error.what());
    }
  }
  const Model& model = after_call.back();
  std::printf("rank %d finished with %d ranks: y = %.4f x + %.4f\n", me, group.size(), model.slope, model.offset);
  return std::abs(model.slope - 3) + std::abs(model.offset - 1) < 1e-6 ? 0 : 1;
}
