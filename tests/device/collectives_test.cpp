// Collectives on GPU streams give the right bits.
#include "device_trial.h"

namespace tutti::test {
namespace {

ON_EVERY_BACKEND(GpuCollectives);

TEST_P(GpuCollectives, EveryKindIsRightOnEveryTransport) {
  for (const Transport& transport : transports()) {
    for (const int size : {2, 5}) {
      SCOPED_TRACE(transport.name);
      run(transport.job(size), [](GpuRank& gpu) {
        expect_right(gpu, every_kind(gpu, 0, false));
        expect_right(gpu, every_kind(gpu, 1, true));
        expect_right(gpu, every_kind(gpu, 7, gpu.rank % 2 == 0));
        expect_right(gpu, every_kind(gpu, 1031, false));
      });
    }
  }
}

TEST_P(GpuCollectives, EveryAlgorithmIsRight) {
  for (const std::string algorithm :
       {"direct", "two_shot", "star", "recursive_doubling", "halving_doubling", "ring", "tree", "pairwise", "bruck",
        "two_level", "two_level_ring", "two_level_bruck", "double_tree", "rails"}) {
    SCOPED_TRACE(algorithm);
    run({.size = 4, .settings = {"TUTTI_ALGO=" + algorithm}, .hosts = {0, 0, 1, 1}}, [](GpuRank& gpu) {
      expect_right(gpu, every_kind(gpu, 1031, false));
      expect_right(gpu, every_kind(gpu, 259, true));
      for (const Kind kind : {Kind::all_reduce, Kind::reduce, Kind::reduce_scatter, Kind::reduce_scatter_v}) {
        expect_right(gpu, {{.kind = kind, .count = 1031, .in_place = true, .premultiplied = true},
                           {.kind = kind, .count = 1031, .root = 3, .premultiplied = true}});
      }
    });
  }
}

// Long enough for several windows in each block, on hosts that differ.
TEST_P(GpuCollectives, LongCallsAreRightAcrossHosts) {
  for (const std::vector<int>& hosts : {std::vector{0, 0, 0, 1, 1, 1}, std::vector{0, 1, 2, 0, 1, 0}}) {
    run({.size = 6, .settings = {"TUTTI_GPU_BLOCKS=2", "TUTTI_NET_MBPS=400000"}, .hosts = hosts}, [](GpuRank& gpu) {
      const bool in_place = gpu.rank % 2 == 0;
      for (const Kind kind : {Kind::all_reduce, Kind::reduce, Kind::broadcast})
        expect_right(gpu, {{.kind = kind, .count = 700'001, .root = 4, .in_place = in_place}});
      for (const Kind kind : {Kind::all_gather, Kind::reduce_scatter, Kind::all_to_all, Kind::all_to_all_v})
        expect_right(gpu, {{.kind = kind, .count = 90'001, .in_place = in_place, .premultiplied = reduces(kind)}});
    });
  }
}

TEST_P(GpuCollectives, MessagesOfManySlicesAreRight) {
  for (const std::string setting : {"TUTTI_ALGO=ring", "TUTTI_SHM=0"}) {
    SCOPED_TRACE(setting);
    run({.size = 3, .settings = {setting}},
        [](GpuRank& gpu) { expect_right(gpu, every_kind(gpu, 100003, gpu.rank == 1)); });
  }
}

// Each block is longer than the scratch memory.
TEST_P(GpuCollectives, CallsOfManyPassesAreRight) {
  run({.size = 2, .settings = {"TUTTI_REPRODUCIBLE=1", "TUTTI_GPU_PEERS=0"}}, [](GpuRank& gpu) {
    constexpr size_t count = 1100003;
    expect_right(gpu, {{.kind = Kind::all_reduce, .count = count, .in_place = true}});
    expect_right(gpu, {{.kind = Kind::reduce_scatter_v, .count = count, .premultiplied = true}});
    expect_right(gpu, {{.kind = Kind::all_to_all, .count = count, .in_place = true}});
    expect_right(gpu, {{.kind = Kind::all_to_all_v, .count = count, .in_place = true}});
  });
}

TEST_P(GpuCollectives, ReproducibleResultsFollowTheFixedTree) {
  run({.size = 5, .settings = {"TUTTI_REPRODUCIBLE=1", "TUTTI_GPU_PEERS=0"}}, [](GpuRank& gpu) {
    expect_right(gpu, every_type_and_operator(Kind::all_reduce, 67));
    expect_right(gpu, every_type_and_operator(Kind::reduce_scatter, 35));
  });
}

TEST_P(GpuCollectives, ResultsHaveTheBitsOfTheHostPath) {
  for (const std::string setting : {"TUTTI_REPRODUCIBLE=1", "TUTTI_ALGO=ring", "TUTTI_ALGO=recursive_doubling"}) {
    SCOPED_TRACE(setting);
    run({.size = 3, .settings = {setting, "TUTTI_GPU_PEERS=0"}},
        [](GpuRank& gpu) { expect_right(gpu, every_type_and_operator(Kind::all_reduce, 131), Against::host); });
  }
}

}  // namespace
}  // namespace tutti::test
