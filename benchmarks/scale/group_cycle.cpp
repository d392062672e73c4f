// Under mpirun: the time to make a group of all ranks, all-reduce one number in it and destroy it, in Tutti and in MPI,
// and what a rank has grown by after 10,000 cycles of each kind. The libraries take turns, and the median round counts.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <vector>

#include "beside_mpi.h"
#include "scale/usage.h"

using namespace tutti::test;

namespace {

constexpr int rounds = 20;
constexpr int cycles_in_a_round = 500;

using Cycle = std::function<void()>;

Cycle tutti_cycle(const World& world, const std::function<tutti_result_t(tutti_group_t*)>& make) {
  return [&world, make] {
    tutti_group_t group = nullptr;
    require_ok(make(&group));
    check_all_reduce(world, group);
    require_ok(tutti_group_destroy(group));
  };
}

Cycle mpi_cycle(const World& world, const std::function<void(MPI_Comm*)>& make) {
  return [&world, make] {
    MPI_Comm comm = MPI_COMM_NULL;
    make(&comm);
    int sum = -1;
    MPI_Allreduce(&world.rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    require(sum == world.sum_of_ranks(), "MPI's sum is wrong.");
    MPI_Comm_free(&comm);
  };
}

double microseconds_of(const Cycle& cycle) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double seconds = seconds_of([&] {
    for (int i = 0; i < cycles_in_a_round; ++i) cycle();
  });
  return most_of(seconds) * 1e6 / cycles_in_a_round;
}

}  // namespace

int main() {
  MPI_Init(nullptr, nullptr);
  require_ok(tutti_init(nullptr));
  const World world;
  std::vector<int> ranks(static_cast<size_t>(world.size));
  std::iota(ranks.begin(), ranks.end(), 0);
  // MPI's list of members is made once, which is in its favour.
  MPI_Group members = MPI_GROUP_NULL;
  MPI_Comm_group(MPI_COMM_WORLD, &members);
  const std::array<Cycle, 4> cycles{
      tutti_cycle(world, [&](tutti_group_t* out) { return tutti_group_create("g", ranks.data(), world.size, out); }),
      mpi_cycle(world, [&](MPI_Comm* out) { MPI_Comm_create_group(MPI_COMM_WORLD, members, 0, out); }),
      tutti_cycle(world, [&](tutti_group_t* out) { return tutti_group_split(tutti_world(), 0, world.rank, out); }),
      mpi_cycle(world, [&](MPI_Comm* out) { MPI_Comm_split(MPI_COMM_WORLD, 0, world.rank, out); })};

  for (const Cycle& cycle : cycles) microseconds_of(cycle);
  const Usage warm = Usage::now();
  std::array<std::array<double, rounds>, cycles.size()> times{};
  for (int round = 0; round < rounds; ++round) {
    for (size_t kind = 0; kind < cycles.size(); ++kind) times[kind][round] = microseconds_of(cycles[kind]);
  }
  const Usage own = Usage::now() - warm;
  const std::array growth{most_of(static_cast<double>(own.heap_bytes)), most_of(static_cast<double>(own.descriptors)),
                          most_of(static_cast<double>(own.mappings))};
  for (auto& of_kind : times) std::sort(of_kind.begin(), of_kind.end());
  if (world.rank == 0) {
    const nlohmann::json figures{{"ranks", world.size},
                                 {"cycles", rounds * cycles_in_a_round},
                                 {"tutti_create_us", times[0][rounds / 2]},
                                 {"mpi_create_us", times[1][rounds / 2]},
                                 {"tutti_split_us", times[2][rounds / 2]},
                                 {"mpi_split_us", times[3][rounds / 2]},
                                 {"heap_growth_bytes", growth[0]},
                                 {"descriptor_growth", growth[1]},
                                 {"mapping_growth", growth[2]}};
    fmt::print("{}\n", figures.dump());
  }
  MPI_Group_free(&members);
  require_ok(tutti_finalize());
  MPI_Finalize();
}
