// Requests beside queued calls: the order of matching holds, and nothing is left without progress.
#include <atomic>

#include "runtime/operations.h"

namespace tutti::test {
namespace {

class MixedCalls : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, MixedCalls, testing::ValuesIn(shm_and_socket()), name_of_transport);

// What is queued next on the stream waits for the flag.
void hold_stream(tutti_stream_t stream, std::atomic<bool>& may_go_on) {
  const tutti_stream_callback_t wait = [](void* flag, tutti_result_t) {
    EXPECT_TRUE(comes_true([&] { return static_cast<std::atomic<bool>*>(flag)->load(); }));
  };
  EXPECT_OK(tutti_stream_notify(stream, wait, &may_go_on));
}

TEST_P(MixedCalls, AQueuedReceiveKeepsItsMessageFromALaterWildcardAndItsBufferUntouched) {
  run(GetParam().job(2), [](const Rank& self) {
    for (const size_t bytes : {size_t{8}, long_bytes}) {
      if (self.rank == 1) {
        Posted first = post_send(self.world, 0, 0, bytes, 1), second = post_send(self.world, 0, 0, bytes, 2);
        first.finish();
        second.finish();
        continue;
      }
      std::atomic<bool> may_go_on = false;
      std::vector<uint8_t> first(bytes);
      const HostStream stream;
      hold_stream(stream, may_go_on);
      EXPECT_OK(tutti_recv(first.data(), bytes, TUTTI_UINT8, 1, self.world, stream));
      EXPECT_TRUE(post_receive(self.world, TUTTI_ANY_RANK, TUTTI_ANY_TAG, bytes).brings(2));
      EXPECT_TRUE(first == std::vector<uint8_t>(bytes));
      may_go_on = true;
      EXPECT_OK(tutti_stream_wait(stream));
      EXPECT_TRUE(first == payload(1, bytes));
    }
  });
}

TEST_P(MixedCalls, ARequestBehindAQueuedSendGoesOnWithoutItsCaller) {
  run(GetParam().job(2), [](const Rank& self) {
    if (self.rank == 1) {
      EXPECT_TRUE(post_receive(self.world, 0, 0, 8).brings(1));
      EXPECT_TRUE(post_receive(self.world, 0, 0, long_bytes).brings(2));
      return self.meet();
    }
    std::atomic<bool> may_go_on = false;
    const std::vector<uint8_t> first = payload(1, 8);
    const HostStream stream;
    hold_stream(stream, may_go_on);
    EXPECT_OK(tutti_send(first.data(), 8, TUTTI_UINT8, 1, self.world, stream));
    Posted second = post_send(self.world, 1, 0, long_bytes, 2);
    std::this_thread::sleep_for(20ms);
    may_go_on = true;
    self.meet();
    second.finish();
  });
}

TEST_P(MixedCalls, TheLastOfManyMessagesOutlivesItsSender) {
  constexpr int count = 10'000;
  run(GetParam().job(2), [](const Rank& self) {
    for (int i = 0; self.rank == 0 && i < count; ++i) post_send(self.world, 1, 0, 100, i).finish();
    self.meet();
    // Rank 0 finalizes meanwhile, as far as the network has room for its messages.
    if (self.rank == 1) std::this_thread::sleep_for(100ms);
    for (int i = 0; self.rank == 1 && i < count; ++i) ASSERT_TRUE(post_receive(self.world, 0, 0, 100).brings(i));
  });
}

TEST_P(MixedCalls, ASendToAGroupThatWasDestroyedFailsWhenTestedOrDestroyed) {
  run(GetParam().job(2), [](const Rank& self) {
    tutti_group_t tested = copy_of_world(self), destroyed = copy_of_world(self);
    for (tutti_group_t group : {tested, destroyed})
      EXPECT_OK(self.rank == 1 ? tutti_group_destroy(group) : TUTTI_SUCCESS);
    self.meet();
    if (self.rank == 0) {
      const Posted first = post_send(tested, 1, 3, long_bytes), second = post_send(destroyed, 1, 4, long_bytes);
      EXPECT_ERROR(tutti_group_destroy(destroyed), TUTTI_ERROR_MISMATCH, "tag 4", "rank 1 has destroyed");
      tutti_result_t result = TUTTI_SUCCESS;
      int done = 0;
      EXPECT_TRUE(comes_true([&] { return (result = tutti_request_test(first.request, &done, nullptr)) != 0; }));
      EXPECT_ERROR(result, TUTTI_ERROR_MISMATCH, "tag 3", "rank 1 has destroyed");
    }
    self.meet();
  });
}

TEST_P(MixedCalls, ASendDoesNotReadAsEndedWhileADestroyStillNeedsItsBuffer) {
  run(GetParam().job(2), [](const Rank& self) {
    tutti_group_t group = copy_of_world(self);
    if (self.rank == 1) {
      self.meet();
      EXPECT_TRUE(post_receive(group, 0, 0, long_bytes).brings(1));
      return;
    }
    Posted send = post_send(group, 1, 0, long_bytes, 1), idle = post_receive(group, 1, 9, 8);
    const std::jthread destroyer([&] { EXPECT_OK(tutti_group_destroy(group)); });
    EXPECT_ERROR(idle.wait(), TUTTI_ERROR_ABORTED, "cancelled");
    std::this_thread::sleep_for(20ms);
    EXPECT_FALSE(send.has_ended());
    self.meet();
  });
}

TEST(GroupTimeouts, AreShorterOrLongerThanTheSetting) {
  run({.settings = {"TUTTI_TIMEOUT=1"}}, [](const Rank& self) {
    tutti_group_t hasty = copy_of_world(self), patient = copy_of_world(self);
    EXPECT_ERROR(tutti_group_set_timeout(hasty, 0), TUTTI_ERROR_ARGUMENT, "0.001");
    EXPECT_OK(tutti_group_set_timeout(hasty, 0.25));
    EXPECT_OK(tutti_group_set_timeout(patient, 60));
    const HostStream stream;
    if (self.rank == 0) {
      EXPECT_OK(tutti_barrier(patient, stream));
      EXPECT_ERROR(tutti_barrier(hasty, nullptr), TUTTI_ERROR_TIMEOUT, "rank 1", "0.25 s");
      std::this_thread::sleep_for(1200ms);
    }
    self.meet();
    EXPECT_OK(self.rank == 0 ? tutti_stream_wait(stream) : tutti_barrier(patient, nullptr));
  });
}

TEST(MixedCallsDeadlock, IsNotClaimedWhereTheReceiveIsQueued) {
  run({.settings = {"TUTTI_SINGLE_THREADED=1"}}, [](const Rank& self) {
    std::vector<uint8_t> data(long_bytes);
    const HostStream stream;
    if (self.rank == 0) {
      // Past the two censuses that would prove a cycle.
      EXPECT_OK(tutti_stream_notify(
          stream, [](void*, tutti_result_t) { std::this_thread::sleep_for(2700ms); }, nullptr));
      EXPECT_OK(tutti_recv(data.data(), long_bytes, TUTTI_UINT8, 1, self.world, stream));
    } else {
      EXPECT_OK(tutti_send(data.data(), long_bytes, TUTTI_UINT8, 0, self.world, nullptr));
    }
    EXPECT_OK(tutti_barrier(self.world, nullptr));
  });
}

TEST(MixedCallsDeadlock, IsFoundAlsoAfterAMessageWithAnotherTag) {
  run({.settings = {"TUTTI_SINGLE_THREADED=1", "TUTTI_TIMEOUT=20"}}, [](const Rank& self) {
    if (self.rank == 1) {
      std::this_thread::sleep_for(200ms);
      post_send(self.world, 0, 2, 8).finish();
    }
    EXPECT_ERROR(post_receive(self.world, 1 - self.rank, 1, 8).wait(), TUTTI_ERROR_DEADLOCK, "with tag 1");
  });
}

}  // namespace
}  // namespace tutti::test
