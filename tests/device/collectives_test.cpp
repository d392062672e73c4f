// Collectives and batches on GPU streams give the right bits.
#include <numeric>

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
  for (const std::string algorithm : {"direct", "two_shot", "star", "recursive_doubling", "halving_doubling", "ring",
                                      "tree", "pairwise", "bruck", "two_level", "two_level_ring"}) {
    SCOPED_TRACE(algorithm);
    run({.size = 4, .settings = {"TUTTI_ALGO=" + algorithm}, .hosts = {0, 0, 1, 1}}, [](GpuRank& gpu) {
      expect_right(gpu, every_kind(gpu, 1031, false));
      expect_right(gpu, every_kind(gpu, 259, true));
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

std::vector<uint32_t> counting_from(int first, size_t count) {
  std::vector<uint32_t> values(count);
  std::iota(values.begin(), values.end(), static_cast<uint32_t>(first));
  return values;
}

TEST_P(GpuCollectives, ABatchDeliversItsMessagesInOrder) {
  for (const Transport& transport : transports()) {
    SCOPED_TRACE(transport.name);
    run(transport.job(3), [](GpuRank& gpu) {
      const std::vector<size_t> counts{200003, 0, 5, 65536};
      std::vector<tutti_transfer_t> batch;
      for (int peer = 0; peer < gpu.size; ++peer) {
        for (const size_t count : counts) {
          const std::vector<uint32_t> data = counting_from(gpu.rank * 10 + peer + static_cast<int>(count), count + 1);
          batch.push_back({TUTTI_SEND, gpu.upload(data), count, TUTTI_UINT32, peer});
          batch.push_back({TUTTI_RECV, gpu.upload(std::vector<uint32_t>(count + 1)), count, TUTTI_UINT32, peer});
        }
      }
      ASSERT_OK(tutti_batch(batch.data(), batch.size(), gpu.world, gpu.stream));
      ASSERT_OK(tutti_stream_wait(gpu.stream));
      for (const tutti_transfer_t& transfer : batch) {
        if (transfer.direction != TUTTI_RECV) continue;
        auto expected = counting_from(transfer.peer * 10 + gpu.rank + static_cast<int>(transfer.count), transfer.count);
        expected.push_back(0);
        EXPECT_TRUE(gpu.download(static_cast<uint32_t*>(transfer.buffer), expected.size()) == expected);
      }
    });
  }
}

// Rank 0's receive cannot start until all of its send has gone round the ring.
TEST_P(GpuCollectives, ABatchSendsWhileItsReceiveWaits) {
  run({.size = 3}, [](GpuRank& gpu) {
    constexpr size_t count = 500009;
    uint32_t* sent = gpu.upload(counting_from(7, count));
    uint32_t* received = gpu.upload(std::vector<uint32_t>(count));
    if (gpu.rank == 0) {
      const tutti_transfer_t batch[] = {{TUTTI_RECV, received, count, TUTTI_UINT32, 2},
                                        {TUTTI_SEND, sent, count, TUTTI_UINT32, 1}};
      ASSERT_OK(tutti_batch(batch, 2, gpu.world, gpu.stream));
    } else {
      ASSERT_OK(tutti_recv(received, count, TUTTI_UINT32, gpu.rank - 1, gpu.world, gpu.stream));
      ASSERT_OK(tutti_send(received, count, TUTTI_UINT32, (gpu.rank + 1) % 3, gpu.world, gpu.stream));
    }
    EXPECT_TRUE(gpu.download(received, count) == counting_from(7, count));
  });
}

TEST_P(GpuCollectives, ASendToItselfMayOverlapItsReceive) {
  run({.size = 1}, [](GpuRank& gpu) {
    constexpr size_t count = 1200007;
    for (const int from : {0, 1}) {
      uint32_t* buffer = gpu.upload(counting_from(0, count + 1));
      const tutti_transfer_t batch[] = {{TUTTI_SEND, buffer + from, count, TUTTI_UINT32, 0},
                                        {TUTTI_RECV, buffer + 1 - from, count, TUTTI_UINT32, 0}};
      ASSERT_OK(tutti_batch(batch, 2, gpu.world, gpu.stream));
      EXPECT_TRUE(gpu.download(buffer + 1 - from, count) == counting_from(from, count));
    }
  });
}

}  // namespace
}  // namespace tutti::test
