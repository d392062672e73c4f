// Sends, receives and streams, and the independence of groups.
#include <numeric>
#include <thread>

#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

std::vector<int> counting_from(int first, size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

class Transfers : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, Transfers, testing::ValuesIn(transports()), name_of_transport);

TEST_P(Transfers, ArriveInOrderAtEverySize) {
  run(GetParam().job(2), [](const Rank& self) {
    for (int i = 0; i < 60; ++i) {
      const size_t count = i % 2 == 0 ? static_cast<size_t>(i) : (size_t{1} << (i % 22)) + 3;
      std::vector<int> data = counting_from(self.rank == 0 ? i : -1, count);
      ASSERT_OK(self.rank == 0 ? tutti_send(data.data(), count, TUTTI_INT32, 1, self.world, nullptr)
                               : tutti_recv(data.data(), count, TUTTI_INT32, 0, self.world, nullptr));
      ASSERT_TRUE(data == counting_from(i, count)) << count;
    }
  });
}

TEST_P(Transfers, InABatchProgressTogetherAlsoToTheRankItself) {
  run(GetParam().job(3), [](const Rank& self) {
    const size_t counts[] = {1500007, 3};
    std::vector<std::vector<int>> buffers;
    std::vector<tutti_transfer_t> batch;
    for (const tutti_direction_t direction : {TUTTI_SEND, TUTTI_RECV}) {
      for (int peer = 0; peer < self.size; ++peer) {
        for (const size_t count : counts) {
          buffers.push_back(counting_from(direction == TUTTI_SEND ? self.rank * 10 + peer : -1, count));
          batch.push_back({direction, buffers.back().data(), count, TUTTI_INT32, peer});
        }
      }
    }
    ASSERT_OK(tutti_batch(batch.data(), batch.size(), self.world, nullptr));
    for (size_t i = batch.size() / 2; i < batch.size(); ++i) {
      EXPECT_TRUE(buffers[i] == counting_from(batch[i].peer * 10 + self.rank, batch[i].count));
    }
  });
}

TEST_P(Transfers, StillArriveAfterTheSenderHasFinalized) {
  run(GetParam().job(2), [](const Rank& self) {
    int value = self.rank == 0 ? 42 : 0;
    if (self.rank == 0) {
      EXPECT_OK(tutti_send(&value, 1, TUTTI_INT32, 1, self.world, nullptr));
      EXPECT_OK(tutti_finalize());
    }
    self.meet();
    if (self.rank == 0) return;
    EXPECT_OK(tutti_recv(&value, 1, TUTTI_INT32, 0, self.world, nullptr));
    EXPECT_EQ(value, 42);
  });
}

TEST_P(Transfers, OneThreadSendsWhileAnotherReceives) {
  run(GetParam().job(2), [](const Rank& self) {
    const size_t count = 2000003;
    const std::jthread sender([&] {
      EXPECT_OK(
          tutti_send(counting_from(self.rank, count).data(), count, TUTTI_INT32, 1 - self.rank, self.world, nullptr));
    });
    std::vector<int> data(count);
    EXPECT_OK(tutti_recv(data.data(), count, TUTTI_INT32, 1 - self.rank, self.world, nullptr));
    EXPECT_TRUE(data == counting_from(1 - self.rank, count));
  });
}

// Twenty stalled sends hold every shared slot, or fill the one connection.
TEST_P(Transfers, ThatNobodyReceivesYetBlockNoOtherGroup) {
  run(GetParam().job(2), [](const Rank& self) {
    const size_t count = 1200007;
    const int members[] = {0, 1};
    std::vector<int> data = counting_from(7, count);
    std::vector<tutti_group_t> groups(20);
    std::vector<tutti_stream_t> streams(groups.size());
    for (size_t i = 0; i < groups.size(); ++i) {
      ASSERT_OK(tutti_group_create(std::to_string(i).c_str(), members, 2, &groups[i]));
      ASSERT_OK(tutti_stream_create(&streams[i]));
      if (self.rank == 0) {
        ASSERT_OK(tutti_send(data.data(), count, TUTTI_INT32, 1, groups[i], streams[i]));
      }
    }
    std::this_thread::sleep_for(50ms);
    EXPECT_EQ(exercise({.count = 100003}, self.world), "");
    EXPECT_EQ(exercise({.count = 5}, groups[0]), "");
    for (size_t i = groups.size(); i-- > 0;) {
      if (self.rank == 1) {
        data.assign(count, 0);
        ASSERT_OK(tutti_recv(data.data(), count, TUTTI_INT32, 0, groups[i], nullptr));
        EXPECT_TRUE(data == counting_from(7, count));
      }
      EXPECT_OK(tutti_stream_destroy(streams[i]));
    }
  });
}

TEST_P(Transfers, GroupsWorkFromDifferentThreadsAtOnce) {
  run(GetParam().job(3), [](const Rank& self) {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 3; ++i) {
      tutti_group_t group = nullptr;
      ASSERT_OK(tutti_group_split(self.world, 0, (self.rank + i) % 3, &group));
      threads.emplace_back([group] { EXPECT_EQ(exercise_all(group, {3, 3001, 70001}), ""); });
    }
  });
}

TEST(Streams, AReceiveThatWaitsForItsTurnOutlivesTheSender) {
  run({.size = 3}, [](const Rank& self) {
    int values[] = {self.rank, self.rank, self.rank};
    if (self.rank == 2) std::this_thread::sleep_for(500ms);
    for (int i = 0; self.rank != 0 && i < 3 - self.rank; ++i)
      EXPECT_OK(tutti_send(values, 1, TUTTI_INT32, 0, self.world, nullptr));
    if (self.rank != 0) return;
    tutti_stream_t stream = nullptr;
    ASSERT_OK(tutti_stream_create(&stream));
    EXPECT_OK(tutti_recv(&values[0], 1, TUTTI_INT32, 2, self.world, stream));
    EXPECT_OK(tutti_recv(&values[1], 1, TUTTI_INT32, 1, self.world, stream));
    EXPECT_OK(tutti_recv(&values[2], 1, TUTTI_INT32, 1, self.world, nullptr));
    EXPECT_OK(tutti_stream_destroy(stream));
    EXPECT_THAT(values, testing::ElementsAre(2, 1, 1));
  });
}

TEST(Streams, ACallReturnsAtOnceAndIsDoneOnlyWhenThePeerHasCalled) {
  run({.size = 2}, [](const Rank& self) {
    tutti_stream_t stream = nullptr;
    ASSERT_OK(tutti_stream_create(&stream));
    int value = 1;
    int done = 1;
    if (self.rank == 1) self.meet();
    for (int i = 0; i < 10; ++i)
      ASSERT_OK(tutti_all_reduce(&value, &value, 1, TUTTI_INT32, TUTTI_SUM, self.world, stream));
    if (self.rank == 0) {
      EXPECT_OK(tutti_stream_test(stream, &done));
      EXPECT_EQ(done, 0);
      self.meet();
    }
    // A blocking call comes after the group's queued ones.
    EXPECT_OK(tutti_all_reduce(&value, &value, 1, TUTTI_INT32, TUTTI_SUM, self.world, nullptr));
    EXPECT_EQ(value, 2048);
    EXPECT_OK(tutti_stream_wait(stream));
    EXPECT_OK(tutti_stream_test(stream, &done));
    EXPECT_EQ(done, 1);
    EXPECT_OK(tutti_stream_destroy(stream));
    EXPECT_ERROR(tutti_stream_wait(stream), TUTTI_ERROR_STALE_HANDLE, "destroyed");
  });
}

TEST(Streams, QueuedCallsCompleteBeforeDestroyAndFinalize) {
  run({.size = 2}, [](const Rank& self) {
    tutti_stream_t stream = nullptr;
    tutti_group_t group = nullptr;
    ASSERT_OK(tutti_stream_create(&stream));
    ASSERT_OK(tutti_group_split(self.world, 0, 0, &group));
    for (tutti_group_t ending : {group, self.world}) {
      if (self.rank == 1) std::this_thread::sleep_for(50ms);
      std::vector<int> data(100000, 1);
      for (int i = 0; i < 5; ++i)
        ASSERT_OK(tutti_all_reduce(data.data(), data.data(), data.size(), TUTTI_INT32, TUTTI_SUM, ending, stream));
      ASSERT_OK(ending == group ? tutti_group_destroy(group) : tutti_finalize());
      EXPECT_TRUE(data == std::vector<int>(100000, 32));
    }
    EXPECT_OK(tutti_stream_destroy(stream));
  });
}

TEST(HostStreams, NotifyAfterTheCallsBeforeAndWithTheirFailure) {
  run({}, [](const Rank& self) {
    struct Seen {
      int32_t value = 1;
      std::vector<std::pair<int32_t, tutti_result_t>> notes;
    } seen;
    const tutti_stream_callback_t note = [](void* user, tutti_result_t result) {
      static_cast<Seen*>(user)->notes.emplace_back(static_cast<Seen*>(user)->value, result);
    };
    tutti_stream_t stream = nullptr;
    ASSERT_OK(tutti_stream_create(&stream));
    ASSERT_OK(tutti_all_reduce(&seen.value, &seen.value, 1, TUTTI_INT32, TUTTI_SUM, self.world, stream));
    ASSERT_OK(tutti_stream_notify(stream, note, &seen));
    ASSERT_OK(tutti_stream_wait(stream));
    EXPECT_EQ(seen.notes, (decltype(seen.notes){{2, TUTTI_SUCCESS}}));
    if (self.rank == 0) {
      ASSERT_OK(tutti_recv(&seen.value, 1, TUTTI_INT32, 1, self.world, stream));
      ASSERT_OK(tutti_stream_notify(stream, note, &seen));
    }
    self.meet();
    if (self.rank == 1) {
      EXPECT_OK(tutti_group_abort(self.world, nullptr));
    }
    EXPECT_OK(tutti_stream_destroy(stream));
    EXPECT_EQ(seen.notes.back().second, self.rank == 0 ? TUTTI_ERROR_ABORTED : TUTTI_SUCCESS);
  });
}

}  // namespace
}  // namespace tutti::test
