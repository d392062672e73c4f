// How requests end without their message: cancelled, outlived, mismatched, refused, or let down by a peer.
#include <spawn.h>
#include <sys/wait.h>
#include <tutti/tutti_tracker.h>
#include <unistd.h>

#include "runtime/operations.h"

namespace tutti::test {
namespace {

class RequestFaults : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, RequestFaults, testing::ValuesIn(shm_and_socket()), name_of_transport);

void expect_stale_request(tutti_request_t request) {
  int done = 0;
  EXPECT_EQ(tutti_request_test(request, &done, nullptr), TUTTI_ERROR_STALE_HANDLE);
  EXPECT_EQ(tutti_request_wait(request, nullptr), TUTTI_ERROR_STALE_HANDLE);
  EXPECT_EQ(tutti_request_cancel(request), TUTTI_ERROR_STALE_HANDLE);
}

TEST(RequestTimeouts, HitOnlyAReceiveThatIsWaitedForAndNamePeerAndTag) {
  run({.settings = {"TUTTI_TIMEOUT=0.5"}}, [](const Rank& self) {
    if (self.rank == 0) {
      Posted unwatched = post_receive(self.world, 1, 1, 8), tested = post_receive(self.world, 1, 2, 8);
      for (int i = 0; i < 8; ++i) {
        std::this_thread::sleep_for(100ms);
        EXPECT_FALSE(tested.has_ended());
      }
      self.meet();
      // The time before a wait does not count, so these are not late.
      EXPECT_TRUE(unwatched.brings(1));
      EXPECT_TRUE(tested.brings(2));
      Posted never = post_receive(self.world, 1, 4711, 8);
      EXPECT_ERROR(never.wait(), TUTTI_ERROR_TIMEOUT, "rank 1", "tag 4711", "\"world\"", "TUTTI_TIMEOUT");
      expect_stale_request(never.request);
    } else {
      self.meet();
      std::this_thread::sleep_for(20ms);
      for (const int tag : {1, 2}) post_send(self.world, 0, tag, 8, tag).finish();
    }
    self.meet();
  });
}

TEST_P(RequestFaults, ACancelledReceiveLeavesItsMessageToTheNext) {
  run(GetParam().job(2), [](const Rank& self) {
    const int peer = 1 - self.rank;
    std::vector<Posted> receives;
    for (const int source : {peer, TUTTI_ANY_RANK, peer, peer})
      receives.push_back(post_receive(self.world, source, 3, 8));
    for (const int i : {1, 0, 3}) EXPECT_OK(tutti_request_cancel(receives[i].request));
    self.meet();
    for (const int seed : {1, 2}) post_send(self.world, peer, 3, 8, seed).finish();
    EXPECT_TRUE(receives[2].brings(1));
    EXPECT_TRUE(post_receive(self.world, peer, 3, 8).brings(2));
    for (const int i : {0, 1, 3}) {
      EXPECT_THAT(receives[i].data, testing::Each(0xee));
      expect_stale_request(receives[i].request);
    }
  });
}

TEST_P(RequestFaults, ASendOrAMatchedReceiveCannotBeCancelled) {
  run(GetParam().job(2), [](const Rank& self) {
    for (const size_t bytes : {size_t{8}, long_bytes}) {
      Posted own = self.rank == 0 ? post_send(self.world, 1, 1, bytes, 5) : post_receive(self.world, 0, 1, bytes);
      // A later message that fits the same receive shows that the first has been matched.
      (self.rank == 0 ? post_send(self.world, 1, 1, 0) : post_receive(self.world, 0, 1, 0)).finish();
      EXPECT_EQ(tutti_request_cancel(own.request), TUTTI_ERROR_ARGUMENT);
      EXPECT_TRUE(own.brings(5));
    }
    EXPECT_OK(tutti_barrier(self.world, nullptr));
  });
}

TEST_P(RequestFaults, ACancellationThatRacesWithTheMessageLosesNothing) {
  run(GetParam().job(2), [](const Rank& self) {
    for (int i = 0; i < 200; ++i) {
      Posted own = self.rank == 0 ? Posted{} : post_receive(self.world, 0, 0, 3001);
      self.meet();
      if (self.rank == 0) {
        own = post_send(self.world, 1, 0, 3001, i);
      } else {
        if (i % 2 == 0) std::this_thread::yield();
        const bool is_open = i % 4 < 2 || !own.has_ended();
        if (is_open && tutti_request_cancel(own.request) == TUTTI_SUCCESS) own = post_receive(self.world, 0, 0, 3001);
      }
      EXPECT_TRUE(own.brings(i));
    }
  });
}

TEST_P(RequestFaults, ACancellationEndsAnotherThreadsWaitAndTheGroupGoesOn) {
  run(GetParam().job(2), [](const Rank& self) {
    if (self.rank == 0) {
      Posted receive = post_receive(self.world, 1, 0, 8);
      const std::jthread canceller([&] {
        std::this_thread::sleep_for(50ms);
        EXPECT_OK(tutti_request_cancel(receive.request));
      });
      // The handle is stale where the wait began late.
      EXPECT_THAT(receive.wait(), testing::AnyOf(TUTTI_ERROR_ABORTED, TUTTI_ERROR_STALE_HANDLE));
    }
    EXPECT_OK(tutti_barrier(self.world, nullptr));
  });
}

TEST_P(RequestFaults, DestroyAndFinalizeCompleteSendsAndCancelReceives) {
  for (const bool finalizes : {false, true}) {
    run(GetParam().job(2), [&](const Rank& self) {
      tutti_group_t group = copy_of_world(self);
      if (self.rank == 1) {
        std::this_thread::sleep_for(30ms);
        EXPECT_TRUE(post_receive(group, 0, 2, long_bytes).brings(2));
        self.meet();
        EXPECT_TRUE(post_receive(group, 0, 1, 8).brings(1));
        return;
      }
      Posted open[] = {post_send(group, 1, 1, 8, 1), post_send(group, 1, 2, long_bytes, 2),
                       post_receive(group, 1, 3, 8), post_receive(group, TUTTI_ANY_RANK, TUTTI_ANY_TAG, 8)};
      EXPECT_OK(finalizes ? tutti_finalize() : tutti_group_destroy(group));
      for (Posted& posted : open) {
        std::vector<uint8_t>().swap(posted.data);
        expect_stale_request(posted.request);
      }
      self.meet();
    });
  }
}

// It is a mismatch where the receiver has seen the send.
void expect_long_send_to_fail(const Job& job, tutti_result_t (*leave)(tutti_group_t)) {
  run(job, [&](const Rank& self) {
    tutti_group_t group = copy_of_world(self);
    Posted send = self.rank == 0 ? post_send(group, 1, 0, long_bytes) : Posted{};
    EXPECT_OK(tutti_barrier(self.world, nullptr));
    if (self.rank == 0) {
      EXPECT_THAT(send.wait(), testing::AnyOf(TUTTI_ERROR_PEER, TUTTI_ERROR_MISMATCH)) << tutti_last_error();
      EXPECT_THAT(tutti_last_error(), testing::HasSubstr("rank 1"));
    } else {
      leave(group);
    }
    self.meet();
  });
}

TEST_P(RequestFaults, ALongSendFailsOnceItsReceiverHasFinalized) {
  expect_long_send_to_fail(GetParam().job(2), [](tutti_group_t) { return tutti_finalize(); });
}

TEST(RequestTimeouts, AreNotWaitedOutByASendWhoseReceiverHasDestroyedTheGroup) {
  expect_long_send_to_fail({.settings = {"TUTTI_TIMEOUT=20"}}, tutti_group_destroy);
}

TEST_P(RequestFaults, RanksThatBothLeaveALongSendUnreceivedDoNotWaitForEachOther) {
  run(GetParam().job(2, {"TUTTI_TIMEOUT=20"}), [](const Rank& self) {
    tutti_group_t group = copy_of_world(self);
    const Posted send = post_send(group, 1 - self.rank, 0, long_bytes);
    const auto start = std::chrono::steady_clock::now();
    tutti_group_destroy(group);
    EXPECT_LT(std::chrono::steady_clock::now() - start, 20s);
    expect_stale_request(send.request);
    EXPECT_OK(tutti_barrier(self.world, nullptr));
  });
}

TEST_P(RequestFaults, APeerThatFinalizesFailsOnlyAWaitForIt) {
  run(GetParam().job(3), [](const Rank& self) {
    std::vector<Posted> open;
    for (int tag = 1; self.rank == 0 && tag <= 3; ++tag) open.push_back(post_receive(self.world, 2, tag, 8));
    if (self.rank == 0) open.push_back(post_receive(self.world, TUTTI_ANY_RANK, 4, 8));
    self.meet();
    if (self.rank == 2) {
      post_send(self.world, 0, 1, 8, 1).finish();
      EXPECT_OK(tutti_finalize());
    }
    self.meet();
    if (self.rank == 1) {
      std::this_thread::sleep_for(100ms);
      post_send(self.world, 0, 4, 8, 4).finish();
    } else if (self.rank == 0) {
      EXPECT_TRUE(open[3].brings(4));
      EXPECT_TRUE(open[0].brings(1));
      EXPECT_OK(tutti_request_cancel(open[1].request));
      EXPECT_ERROR(open[2].wait(), TUTTI_ERROR_PEER, "rank 2");
    }
    self.meet();
  });
}

TEST_P(RequestFaults, APeerThatDiesFailsSendsAndReceivesFromAnyRank) {
  tutti_tracker_config_t on_loopback = TUTTI_TRACKER_CONFIG_INIT;
  on_loopback.host = "127.0.0.1";
  tutti_tracker_t tracker = nullptr;
  const char* address = nullptr;
  ASSERT_OK(tutti_tracker_create(&on_loopback, &tracker));
  ASSERT_OK(tutti_tracker_address(tracker, &address));
  std::vector<std::string> words{DYING_RANK, std::string("TUTTI_TRACKER=") + address, "TUTTI_SOCKET_IFNAME=lo",
                                 "TUTTI_DEBUG=none", "TUTTI_TIMEOUT=60"};
  words.insert(words.end(), GetParam().settings.begin(), GetParam().settings.end());
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  pid_t child = 0;
  ASSERT_EQ(posix_spawn(&child, DYING_RANK, nullptr, nullptr, arguments.data(), environ), 0);

  const tutti_config_t config{sizeof config, TUTTI_BOOTSTRAP_TRACKER, nullptr, 0, 2, &arguments[1]};
  EXPECT_OK(tutti_init(&config));
  tutti_group_t world = tutti_world();
  Posted open[] = {post_receive(world, TUTTI_ANY_RANK, 1, 8), post_receive(world, 1, 2, 8),
                   post_send(world, 1, 3, long_bytes)};
  EXPECT_THAT(tutti_send(nullptr, 0, TUTTI_UINT8, 1, world, nullptr), testing::AnyOf(TUTTI_SUCCESS, TUTTI_ERROR_PEER));
  for (Posted& posted : open) EXPECT_ERROR(posted.wait(), TUTTI_ERROR_PEER, "rank 1");
  tutti_finalize();
  int status = 0;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_TRUE(WIFSIGNALED(status));
  EXPECT_OK(tutti_tracker_destroy(tracker));
}

TEST_P(RequestFaults, AnAbortEndsEveryOpenRequestOfItsGroupAlone) {
  run(GetParam().job(3), [](const Rank& self) {
    tutti_group_t group = copy_of_world(self);
    const int next = (self.rank + 1) % 3, previous = (self.rank + 2) % 3;
    Posted elsewhere = post_receive(self.world, previous, 1, 8);
    Posted open[] = {post_receive(group, previous, 1, 8), post_receive(group, TUTTI_ANY_RANK, 2, 8),
                     post_send(group, next, 3, long_bytes)};
    self.meet();
    if (self.rank == 2) {
      EXPECT_OK(tutti_group_abort(group, "out of fuel"));
    }
    int done = 0;
    EXPECT_ERROR(open[0].wait(), TUTTI_ERROR_ABORTED, "out of fuel");
    tutti_result_t result = TUTTI_SUCCESS;
    comes_true([&] { return (result = tutti_request_test(open[1].request, &done, nullptr)) != TUTTI_SUCCESS; });
    EXPECT_ERROR(result, TUTTI_ERROR_ABORTED, "out of fuel");
    EXPECT_ERROR(open[2].wait(), TUTTI_ERROR_ABORTED, "out of fuel");
    for (const Posted& posted : open) expect_stale_request(posted.request);
    tutti_request_t late = nullptr;
    result = tutti_isend(&done, 1, TUTTI_INT32, next, 0, group, &late);
    EXPECT_ERROR(result == TUTTI_SUCCESS ? tutti_request_wait(late, nullptr) : result, TUTTI_ERROR_ABORTED,
                 "out of fuel");
    post_send(self.world, next, 1, 8, 1).finish();
    EXPECT_TRUE(elsewhere.brings(1));
  });
}

TEST_P(RequestFaults, ACountOrTypeThatDiffersIsNamedAndWritesNothingBeyondTheBuffer) {
  struct Case {
    size_t sent;
    size_t expected;
    tutti_type_t expected_type;
    std::vector<std::string> texts;
  };
  const Case cases[] = {{77, 75, TUTTI_INT32, {"count", "77", "75"}},
                        {0, 75, TUTTI_INT32, {"count", "75"}},
                        {600'001, 75, TUTTI_INT32, {"count", "600001", "75"}},
                        {77, 77, TUTTI_FLOAT32, {"int32", "float32"}}};
  run(GetParam().job(2), [&](const Rank& self) {
    for (const Case& wrong : cases) {
      for (const int first : {0, 1}) {
        tutti_group_t group = copy_of_world(self);
        std::vector<int> data(600'001, self.rank);
        tutti_request_t request = nullptr;
        if (self.rank != first) self.meet();
        tutti_result_t result =
            self.rank == 0 ? tutti_isend(data.data(), wrong.sent, TUTTI_INT32, 1, 6, group, &request)
                           : tutti_irecv(data.data(), wrong.expected, wrong.expected_type, 0, 6, group, &request);
        if (self.rank == first) self.meet();
        if (result == TUTTI_SUCCESS) result = tutti_request_wait(request, nullptr);
        // A rank that only sent learns of it in the barrier.
        if (result == TUTTI_SUCCESS && self.rank == 0) result = tutti_barrier(group, nullptr);
        EXPECT_TRUE(failed_with(result, TUTTI_ERROR_MISMATCH, wrong.texts));
        EXPECT_EQ(data[wrong.expected], self.rank);
        self.meet();
        EXPECT_OK(tutti_group_destroy(group));
      }
    }
  });
}

TEST(RequestArguments, ThatAreBadOnOneRankAbortTheGroup) {
  run({.size = 2}, [](const Rank& self) {
    int value = 0;
    tutti_request_t out = nullptr;
    using G = tutti_group_t;
    const std::pair<const char*, std::function<tutti_result_t(G)>> mistakes[] = {
        {"tag", [&](G g) { return tutti_isend(&value, 1, TUTTI_INT32, 0, TUTTI_ANY_TAG, g, &out); }},
        {"tag", [&](G g) { return tutti_irecv(&value, 1, TUTTI_INT32, 0, -2, g, &out); }},
        {"peer", [&](G g) { return tutti_isend(&value, 1, TUTTI_INT32, TUTTI_ANY_RANK, 0, g, &out); }},
        {"peer", [&](G g) { return tutti_isend(&value, 1, TUTTI_INT32, 2, 0, g, &out); }},
        {"peer", [&](G g) { return tutti_irecv(&value, 1, TUTTI_INT32, TUTTI_NO_RANK, 0, g, &out); }},
        {"type", [&](G g) { return tutti_irecv(&value, 1, TUTTI_TYPE_COUNT, 0, 0, g, &out); }},
        {"NULL", [&](G g) { return tutti_isend(nullptr, 1, TUTTI_INT32, 0, 0, g, &out); }},
        {"NULL", [&](G g) { return tutti_irecv(nullptr, 1, TUTTI_INT32, 0, 0, g, &out); }},
        {"NULL", [&](G g) { return tutti_isend(&value, 1, TUTTI_INT32, 0, 0, g, nullptr); }},
        {"NULL", [&](G g) { return tutti_irecv(&value, 1, TUTTI_INT32, 0, 0, g, nullptr); }},
        {"", [&](G g) { return tutti_isend(&value, SIZE_MAX / 2, TUTTI_INT32, 0, 0, g, &out); }}};
    for (const auto& [text, mistake] : mistakes) {
      tutti_group_t group = copy_of_world(self);
      Posted receive = self.rank == 0 ? post_receive(group, 1, 0, 4) : Posted{};
      self.meet();
      if (self.rank == 1) {
        EXPECT_ERROR(mistake(group), TUTTI_ERROR_ARGUMENT, text);
      } else {
        EXPECT_ERROR(receive.wait(), TUTTI_ERROR_ABORTED, "rank 1", text);
      }
      self.meet();
      EXPECT_OK(tutti_group_destroy(group));
    }
  });
}

TEST(RequestHandles, StayStaleWhileLaterRequestsComeAndGo) {
  run({.size = 1}, [](const Rank& self) {
    Posted first = post_receive(self.world, 0, 0, 8);
    post_send(self.world, 0, 0, 8).finish();
    EXPECT_EQ(tutti_request_test(first.request, nullptr, nullptr), TUTTI_ERROR_ARGUMENT);
    ASSERT_OK(first.wait());
    for (int i = 0; i < 300; ++i) {
      tutti_group_t group = i % 100 == 0 ? copy_of_world(self) : self.world;
      const Posted later = post_receive(group, 0, 0, 8);
      expect_stale_request(first.request);
      EXPECT_OK(group == self.world ? tutti_request_cancel(later.request) : tutti_group_destroy(group));
      first.request = i % 50 == 0 ? later.request : first.request;
    }
    EXPECT_THAT(tutti_request_wait(nullptr, nullptr), testing::AnyOf(TUTTI_ERROR_ARGUMENT, TUTTI_ERROR_STALE_HANDLE));
    EXPECT_OK(tutti_group_status(self.world));
  });
}

}  // namespace
}  // namespace tutti::test
