// A job whose steps take a known time: `paced_rank BYTES STEP_MS [LATE_RANK LATE_MS] [PATTERN]`. It sleeps in place of
// computing, so that ranks can outnumber cores, and runs until $STOP_FILE exists. The late rank is on time
// while $PAUSE_FILE exists.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <string>
#include <thread>
#include <tutti/tutti.hpp>
#include <vector>

static bool has_file(const char* variable) {
  const char* path = std::getenv(variable);
  return path != nullptr && std::filesystem::exists(path);
}

int main(int count, char** arguments) try {
  const std::vector<std::string> words(arguments, arguments + count);
  const tutti::Session session;
  const tutti::Group world = tutti::world();
  const int rank = world.rank(), size = world.size();
  const bool is_late = count > 4 && std::stoi(words[3]) == rank;
  const std::string pattern = count % 2 == 0 ? words.back() : "dp";

  std::vector<int> members(static_cast<size_t>(size));
  std::iota(members.begin(), members.end(), 0);
  // In a grid, a rank first meets its neighbour, and then the ranks in its own column.
  if (pattern == "grid") std::erase_if(members, [&](int other) { return other % 2 != rank % 2; });
  const tutti::SubGroup group(pattern == "grid" ? "column" : pattern, members);
  const tutti::SubGroup pair(pattern == "grid" ? "pair " + std::to_string(rank / 2) : "alone " + std::to_string(rank),
                             pattern == "grid" ? std::vector{rank / 2 * 2, rank / 2 * 2 + 1} : std::vector{rank});
  std::vector<float> values(std::stoul(words.at(1)) / sizeof(float)), others(values.size());

  std::printf("rank %d runs\n", rank);
  std::fflush(stdout);
  for (int steps = 0, stops = 0; stops == 0; ++steps) {
    const bool is_late_now = is_late && !has_file("PAUSE_FILE");
    std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(std::stod(words.at(is_late_now ? 4 : 2))));
    if (pattern == "grid") pair.all_reduce(values, TUTTI_SUM);
    if (pattern == "halo") {
      tutti::Request receive = group.irecv(others, (rank + size - 1) % size, 0);
      group.isend(values, (rank + 1) % size, 0).wait();
      receive.wait();
    } else {
      group.all_reduce(values, TUTTI_SUM);
    }
    if (steps % 32 != 31) continue;
    stops = has_file("STOP_FILE") ? 1 : 0;
    world.all_reduce(std::span(&stops, 1), TUTTI_SUM);
  }
  return 0;
} catch (const std::exception& error) {
  std::printf("failed: %s\n", error.what());
  return 1;
}
