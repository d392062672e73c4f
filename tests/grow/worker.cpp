// Computes in steps until $STOP_FILE exists, and takes a replacement for every rank that dies. At the end each rank
// checks its state against that of an undisturbed run, which it computes alone. With an argument, it only waits for
// that file after a death.
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>
#include <tutti/tutti.hpp>

namespace {

struct State {
  uint64_t step = 0;
  uint64_t value = 1;
  uint64_t is_last = 0;
};

uint64_t share_of(int rank, const State& state) { return (state.value >> rank) * (2 * rank + 3) + state.step; }

State take_step(const State& state, const tutti::Group& group) {
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  std::array<uint64_t, 2> sums{share_of(group.rank(), state), std::filesystem::exists(getenv("STOP_FILE")) ? 1U : 0U};
  group.all_reduce(sums, TUTTI_SUM);
  return {state.step + 1, sums[0], sums[1]};
}

uint64_t undisturbed_value(uint64_t steps, int size) {
  State state;
  while (state.step < steps) {
    uint64_t sum = 0;
    for (int rank = 0; rank < size; ++rank) sum += share_of(rank, state);
    state = {state.step + 1, sum};
  }
  return state.value;
}

// A file doom.RANK holds the microseconds after which that rank dies, from the start of its next growth.
void take_doom(int rank) {
  const std::string path = "doom." + std::to_string(rank);
  if (useconds_t delay = 0; std::ifstream(path) >> delay && std::filesystem::remove(path)) ualarm(delay, 0);
}

long count_entries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), std::filesystem::directory_iterator());
}

}  // namespace

int main(int argc, char** /*argv*/) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  const tutti::Session session = getenv("TUTTI_JOIN") != nullptr ? tutti::Session::join() : tutti::Session();
  tutti::Group group = session.group();
  const int size = group.size();
  std::optional<tutti::SubGroup> latest;
  const auto move_to = [&](tutti::SubGroup next) {
    group = tutti::Group(next.handle());
    latest = std::move(next);
  };
  State state;
  for (bool has_failed = false; state.is_last == 0;) {
    if (has_failed) move_to(group.shrink());
    try {
      if (group.size() < size) {
        take_doom(group.rank());
        move_to(group.grow(size - group.size()));
      }
      state = group.broadcast(std::as_const(state), 0);
      const std::chrono::microseconds now =
          std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now().time_since_epoch());
      std::printf("rank %d runs as %d at %ld with %ld descriptors and %ld threads\n", group.rank(), getpid(),
                  now.count(), count_entries("/proc/self/fd"), count_entries("/proc/self/task"));
      while (state.is_last == 0) state = take_step(state, group);
    } catch (const tutti::Error& error) {
      std::printf("rank %d recovers from: %s\n", group.rank(), error.what());
      if (error.code() != TUTTI_ERROR_PEER && error.code() != TUTTI_ERROR_ABORTED) return 1;
      while (argc > 1 && !std::filesystem::exists(getenv("STOP_FILE"))) usleep(1000);
      if (argc > 1) return 0;
      has_failed = true;
    }
  }
  if (state.value != undisturbed_value(state.step, size)) return 1;
  std::printf("rank %d has the undisturbed result\n", group.rank());
}
