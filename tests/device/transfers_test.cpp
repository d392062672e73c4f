// Sends, receives and batches on GPU streams.
#include <numeric>
#include <thread>

#include "device_trial.h"
#include "runtime/resets.h"

namespace tutti::test {
namespace {

ON_EVERY_BACKEND(GpuTransfers);

// Between GPUs that map each other, and through the proxy within a host and between two.
const Job every_route[] = {{}, {.settings = {"TUTTI_GPU_PEERS=0"}}, {.hosts = {0, 1}}};

// It has had no set-up.
tutti_group_t fresh_group(const GpuRank& gpu) {
  tutti_group_t group = nullptr;
  EXPECT_OK(tutti_group_split(gpu.world, 0, 0, &group));
  return group;
}

void await_other_stream(GpuRank& gpu) {
  uint8_t unused = 0;
  gpu.driver.download(gpu.other_native, &unused, gpu.allocate(1), 1);
}

std::vector<uint32_t> counting_from(int first, size_t count) {
  std::vector<uint32_t> values(count);
  std::iota(values.begin(), values.end(), static_cast<uint32_t>(first));
  return values;
}

TEST_P(GpuTransfers, ABatchDeliversItsMessagesInOrder) {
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

// Through host memory, and from and into GPU memory.
TEST(GpusOnTwoHosts, RideOutResets) {
  for (const char* plugin : {"TUTTI_NET_PLUGIN=socket", "TUTTI_NET_PLUGIN=device"}) {
    run_emulated({.settings = {plugin}, .hosts = {0, 1}}, {0, 1}, [](GpuRank& gpu) {
      expect_right(gpu, {{.count = 1000}});
      ASSERT_OK(tutti_barrier(gpu.world, nullptr));
      std::optional<Resets> resets;
      if (gpu.rank == 0) resets.emplace(3);
      for (int goes_on = 1; goes_on != 0;) {
        expect_right(gpu, {{.count = 3}, {.count = 40'003}, {.kind = Kind::all_gather, .count = 20'000}});
        if (resets) goes_on = resets->count() < 15 ? 1 : 0;
        ASSERT_OK(tutti_broadcast(&goes_on, &goes_on, 1, TUTTI_INT32, 0, gpu.world, nullptr));
      }
      resets.reset();
      EXPECT_OK(tutti_barrier(gpu.world, nullptr));
    });
  }
}

// Rank 0's receive cannot start until all of its send has gone round the ring.
TEST_P(GpuTransfers, ABatchSendsWhileItsReceiveWaits) {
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

TEST_P(GpuTransfers, ASendToItselfMayOverlapItsReceive) {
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

TEST_P(GpuTransfers, ASendToItselfIsReadBeforeAPeerOverwritesIt) {
  run({}, [](GpuRank& gpu) {
    constexpr size_t count = 100003;
    uint32_t* kept = gpu.upload(counting_from(5, count));
    uint32_t* copy = gpu.upload(std::vector<uint32_t>(count));
    const tutti_transfer_t batch[] = {
        {TUTTI_RECV, kept, count, TUTTI_UINT32, 1 - gpu.rank},
        {TUTTI_SEND, gpu.upload(counting_from(9, count)), count, TUTTI_UINT32, 1 - gpu.rank},
        {TUTTI_SEND, kept, count, TUTTI_UINT32, gpu.rank},
        {TUTTI_RECV, copy, count, TUTTI_UINT32, gpu.rank}};
    ASSERT_OK(tutti_batch(batch, 4, gpu.world, gpu.stream));
    EXPECT_TRUE(gpu.download(copy, count) == counting_from(5, count));
    EXPECT_TRUE(gpu.download(kept, count) == counting_from(9, count));
  });
}

// Rank 1 takes no part, and rank 2 comes only after rank 0's calls have returned.
TEST_P(GpuTransfers, TwoRanksNeedNoSetUpAndNoThirdRank) {
  for (const Transport& transport : transports()) {
    SCOPED_TRACE(transport.name);
    run(transport.job(3), [](GpuRank& gpu) {
      constexpr size_t count = 70001;
      tutti_group_t group = fresh_group(gpu);
      uint32_t* data = gpu.upload(counting_from(gpu.rank, count));
      if (gpu.rank == 0) {
        EXPECT_OK(tutti_send(data, count, TUTTI_UINT32, 2, group, gpu.stream));
      }
      gpu.meet();
      if (gpu.rank == 2) {
        EXPECT_OK(tutti_recv(data, count, TUTTI_UINT32, 0, group, gpu.stream));
      }
      EXPECT_OK(tutti_stream_wait(gpu.stream));
      EXPECT_TRUE(gpu.download(data, count) == counting_from(gpu.rank == 1 ? 1 : 0, count));
    });
  }
}

TEST_P(GpuTransfers, ShortSendsDoNotWaitForTheirReceives) {
  for (const Transport& transport : transports()) {
    SCOPED_TRACE(transport.name);
    run(transport.job(3), [](GpuRank& gpu) {
      tutti_group_t group = fresh_group(gpu);
      uint32_t* sent = gpu.upload(counting_from(100 * gpu.rank, 30));
      uint32_t* received = gpu.upload(std::vector<uint32_t>(30));
      const int behind = (gpu.rank + 2) % 3;
      for (int first = 0; first < 30; first += 3) {
        for (int i = first; i < first + 3; ++i)
          ASSERT_OK(tutti_send(sent + i, 1, TUTTI_UINT32, (gpu.rank + 1) % 3, group, gpu.stream));
        for (int i = first; i < first + 3; ++i)
          ASSERT_OK(tutti_recv(received + i, 1, TUTTI_UINT32, behind, group, gpu.stream));
      }
      EXPECT_OK(tutti_stream_wait(gpu.stream));
      EXPECT_EQ(gpu.download(received, 30), counting_from(100 * behind, 30));
    });
  }
}

// Both send first, more than any queue holds, and a collective runs beside the two.
TEST_P(GpuTransfers, SendsAndReceivesOnDifferentStreamsMayCross) {
  for (Job job : every_route) {
    job.settings.emplace_back("TUTTI_GPU_BLOCKS=4");
    run(job, [](GpuRank& gpu) {
      constexpr size_t count = 1'500'007;
      uint32_t* sent = gpu.upload(counting_from(gpu.rank, count));
      uint32_t* received = gpu.upload(std::vector<uint32_t>(count));
      ASSERT_OK(tutti_stream_set_native(gpu.stream, gpu.other_native));
      ASSERT_OK(tutti_send(sent, count, TUTTI_UINT32, 1 - gpu.rank, gpu.world, gpu.stream));
      ASSERT_OK(tutti_stream_set_native(gpu.stream, gpu.native));
      ASSERT_OK(tutti_barrier(gpu.world, gpu.stream));
      ASSERT_OK(tutti_recv(received, count, TUTTI_UINT32, 1 - gpu.rank, gpu.world, gpu.stream));
      EXPECT_TRUE(gpu.download(received, count) == counting_from(1 - gpu.rank, count));
      await_other_stream(gpu);
    });
  }
}

TEST(EmulatedGpu, SendsToOnePeerMatchInTheOrderOfTheirCallsOnAnyStreams) {
  for (const Job& job : every_route) {
    run_on("emulated", job, [](GpuRank& gpu) {
      constexpr size_t count = 50021;
      uint32_t* first = gpu.upload(counting_from(gpu.rank == 0 ? 1 : 0, count));
      uint32_t* second = gpu.upload(counting_from(gpu.rank == 0 ? 2 : 0, count));
      if (gpu.rank == 0) {
        gpu.driver.set_condition(gpu.native, Condition::stalled);
        EXPECT_OK(tutti_send(first, count, TUTTI_UINT32, 1, gpu.world, gpu.stream));
        EXPECT_OK(tutti_stream_set_native(gpu.stream, gpu.other_native));
        EXPECT_OK(tutti_send(second, count, TUTTI_UINT32, 1, gpu.world, gpu.stream));
        std::this_thread::sleep_for(30ms);
        gpu.driver.set_condition(gpu.native, Condition::healthy);
        return;
      }
      for (uint32_t* buffer : {first, second})
        EXPECT_OK(tutti_recv(buffer, count, TUTTI_UINT32, 0, gpu.world, gpu.stream));
      EXPECT_TRUE(gpu.download(first, count) == counting_from(1, count));
      EXPECT_TRUE(gpu.download(second, count) == counting_from(2, count));
    });
  }
}

// Rank 0 asks for more slices at once than its pool has slots, and than one block keeps track of in shared memory. Its
// peers then come one by one, last first, each only after the one before has ended.
TEST_P(GpuTransfers, AWideBatchDoesNotWaitForPeersThatWaitForIt) {
  constexpr int size = 18;
  run({.size = size, .settings = {"TUTTI_GPU_PEERS=0", "TUTTI_GPU_BLOCKS=1"}}, [](GpuRank& gpu) {
    constexpr size_t count = 262'147;
    std::vector<tutti_transfer_t> batch;
    for (int peer = gpu.rank == 0 ? 1 : 0; peer < (gpu.rank == 0 ? size : 1); ++peer) {
      batch.push_back({TUTTI_SEND, gpu.upload(counting_from(gpu.rank + 100 * peer, count)), count, TUTTI_UINT32, peer});
      batch.push_back({TUTTI_RECV, gpu.upload(std::vector<uint32_t>(count)), count, TUTTI_UINT32, peer});
    }
    for (int turn = size; turn > 0; --turn, gpu.meet()) {
      if (turn % size != gpu.rank) continue;
      EXPECT_OK(tutti_batch(batch.data(), batch.size(), gpu.world, gpu.stream));
      EXPECT_OK(gpu.rank == 0 ? TUTTI_SUCCESS : tutti_stream_wait(gpu.stream));
    }
    for (const tutti_transfer_t& transfer : batch) {
      if (transfer.direction != TUTTI_RECV) continue;
      EXPECT_TRUE(gpu.download(static_cast<uint32_t*>(transfer.buffer), count) ==
                  counting_from(transfer.peer + 100 * gpu.rank, count));
    }
  });
}

// The counts lie on both sides of every threshold between a cell, a slot and several channels.
TEST_P(GpuTransfers, CountsThatDifferAreNamedAndNothingIsWrittenPastABuffer) {
  for (const Job& job : every_route) {
    for (const auto& [sent, expected] : {std::pair{3, 4}, {100'000, 2}, {2, 100'000}, {100'001, 100'000}}) {
      run(job, [sent = sent, expected = expected](GpuRank& gpu) {
        gpu.share_arena(true);
        uint32_t* data = gpu.upload(std::vector<uint32_t>(100'002, gpu.rank));
        EXPECT_OK(gpu.rank == 0 ? tutti_send(data, sent, TUTTI_UINT32, 1, gpu.world, gpu.stream)
                                : tutti_recv(data, expected, TUTTI_UINT32, 0, gpu.world, gpu.stream));
        const tutti_result_t result = tutti_stream_wait(gpu.stream);
        // A short send may have ended before.
        EXPECT_TRUE(eventually([&] { return tutti_group_status(gpu.world) == TUTTI_ERROR_MISMATCH; }));
        if (gpu.rank == 0) return;
        EXPECT_ERROR(result, TUTTI_ERROR_MISMATCH, " " + std::to_string(sent), " " + std::to_string(expected));
        EXPECT_EQ(gpu.download(data + expected, 1)[0], 1U);
      });
    }
  }
}

TEST_P(GpuTransfers, AReplayCannotPassForASendThatWasRefused) {
  for (const Job& job : every_route) {
    run(job, [](GpuRank& gpu) {
      float* value = gpu.upload(std::vector{1.F});
      void* graph = gpu.capture([&] {
        EXPECT_OK(gpu.rank == 0 ? tutti_send(value, 1, TUTTI_FLOAT32, 1, gpu.world, gpu.stream)
                                : tutti_recv(value, 1, TUTTI_FLOAT32, 0, gpu.world, gpu.stream));
      });
      if (gpu.rank == 0) {
        EXPECT_ERROR(tutti_send(nullptr, 1, TUTTI_FLOAT32, 1, gpu.world, gpu.stream), TUTTI_ERROR_ARGUMENT, "NULL");
      }
      gpu.driver.launch_graph(graph, gpu.native);
      EXPECT_ERROR(tutti_stream_wait(gpu.stream), TUTTI_ERROR_ABORTED, "refused send");
    });
  }
}

TEST_P(GpuTransfers, AReceiveWithoutASendTimesOutAndNamesThePeer) {
  for (const Job& job : every_route) {
    run(job, [](GpuRank& gpu) {
      if (gpu.rank == 1) return;
      ASSERT_OK(tutti_group_set_timeout(gpu.world, 1));
      EXPECT_OK(tutti_recv(gpu.allocate(4), 1, TUTTI_INT32, 1, gpu.world, gpu.stream));
      EXPECT_ERROR(tutti_stream_wait(gpu.stream), TUTTI_ERROR_TIMEOUT, "recv #1", "rank 1");
    });
  }
}

TEST_P(GpuTransfers, AShortSendOutlivesItsSender) {
  for (const Job& job : every_route) {
    run(job, [](GpuRank& gpu) {
      int32_t* value = gpu.upload(std::vector{gpu.rank + 7});
      if (gpu.rank == 0) {
        EXPECT_OK(tutti_send(value, 1, TUTTI_INT32, 1, gpu.world, gpu.stream));
        EXPECT_OK(tutti_finalize());
      }
      gpu.meet();
      if (gpu.rank == 0) return;
      EXPECT_OK(tutti_recv(value, 1, TUTTI_INT32, 0, gpu.world, gpu.stream));
      EXPECT_EQ(gpu.download(value, 1)[0], 7);
    });
  }
}

}  // namespace
}  // namespace tutti::test
