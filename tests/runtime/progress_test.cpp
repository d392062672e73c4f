// Few threads drive all calls, none holds up another, warm ones allocate nothing, and every wait can be ended.
#include <array>
#include <atomic>
#include <climits>
#include <filesystem>

#include "runtime/failing_new.h"
#include "runtime/operations.h"

namespace tutti::test {
namespace {

class Progress : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, Progress, testing::ValuesIn(shm_and_socket()), name_of_transport);

int thread_count() {
  return static_cast<int>(std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}));
}

// Without waiting for it, so that only Tutti's threads can have run it.
void expect_queued_sum_to_run(const Rank& self, tutti_group_t group) {
  std::atomic<bool> has_ended = false;
  int value = 1;
  const HostStream stream;
  EXPECT_OK(tutti_all_reduce(&value, &value, 1, TUTTI_INT32, TUTTI_SUM, group, stream));
  EXPECT_OK(tutti_stream_notify(
      stream, [](void* flag, tutti_result_t) { *static_cast<std::atomic<bool>*>(flag) = true; }, &has_ended));
  ASSERT_TRUE(comes_true([&] { return has_ended.load(); }));
  EXPECT_EQ(value, self.size);
}

TEST_P(Progress, ThreadsDoNotGrowWithStreamsGroupsOrPeers) {
  run(GetParam().job(5), [](const Rank& self) {
    expect_queued_sum_to_run(self, self.world);
    self.meet();
    const int before = thread_count();
    std::vector<tutti_group_t> groups(50);
    for (tutti_group_t& group : groups) group = copy_of_world(self);
    std::vector<int> values(200, 1);
    const std::vector<HostStream> streams(values.size());
    std::vector<Posted> receives;
    for (int peer = 0; peer < self.size; ++peer) receives.push_back(post_receive(groups[peer], peer, 1, 8));
    const auto enqueue = [&] {
      for (size_t i = 0; i < streams.size(); ++i)
        EXPECT_OK(tutti_all_reduce(&values[i], &values[i], 1, TUTTI_INT32, TUTTI_SUM, groups[i % 50], streams[i]));
    };
    // All the calls stall until rank 0 makes its own.
    if (self.rank != 0) enqueue();
    self.meet();
    std::this_thread::sleep_for(50ms);
    // A rank may keep a spare thread after its callback.
    EXPECT_LE(thread_count(), before + self.size);
    self.meet();
    if (self.rank == 0) enqueue();
    for (int peer = 0; peer < self.size; ++peer) post_send(groups[self.rank], peer, 1, 8).finish();
    finish_all(receives);
    for (const HostStream& stream : streams) EXPECT_OK(tutti_stream_wait(stream));
    EXPECT_THAT(values, testing::Each(self.size));
    EXPECT_LE(thread_count(), before + self.size);
    self.meet();
  });
}

// Holds the threads that come to it until it is opened.
struct Gate {
  std::atomic<int> arrivals = 0;
  std::atomic<bool> is_open = false;

  void pass() {
    ++arrivals;
    EXPECT_TRUE(comes_true([&] { return is_open.load(); }));
  }
  bool comes_to_hold(int count) const {
    return comes_true([&] { return arrivals >= count; });
  }
  // A sum of int32 that passes the gate.
  tutti_op_t create_sum() {
    const tutti_combine_t add = [](const void* left, const void* right, void* out, size_t, void* gate) {
      static_cast<Gate*>(gate)->pass();
      *static_cast<int*>(out) = *static_cast<const int*>(left) + *static_cast<const int*>(right);
    };
    tutti_op_t op{};
    EXPECT_OK(tutti_op_create(add, this, 1, 1, &op));
    return op;
  }
};

// Queued calls, and requests that only their peer waits for.
void expect_other_work_to_go_on(const Rank& self, tutti_group_t group) {
  expect_queued_sum_to_run(self, group);
  Posted own = self.rank == 0 ? post_receive(group, 1, 1, long_bytes) : post_send(group, 0, 1, long_bytes, 1);
  if (self.rank == 1) own.finish();
  self.meet();
  EXPECT_TRUE(own.brings(1));
}

TEST_P(Progress, AStalledCallHoldsUpNoOtherGroupOrStream) {
  run(GetParam().job(2), [](const Rank& self) {
    tutti_group_t stalled = copy_of_world(self);
    std::vector<int> data(600'001, 1);
    int token = 0;
    const HostStream first, second;
    if (self.rank == 1) expect_other_work_to_go_on(self, self.world);
    EXPECT_OK(tutti_all_reduce(data.data(), data.data(), data.size(), TUTTI_INT32, TUTTI_SUM, stalled, first));
    EXPECT_OK(self.rank == 0 ? tutti_recv(&token, 1, TUTTI_INT32, 1, self.world, second)
                             : tutti_send(&token, 1, TUTTI_INT32, 0, self.world, second));
    if (self.rank == 0) expect_other_work_to_go_on(self, self.world);
    EXPECT_OK(tutti_stream_wait(first));
    EXPECT_OK(tutti_stream_wait(second));
    EXPECT_TRUE(data == std::vector<int>(data.size(), 2));
  });
}

TEST_P(Progress, BlockedCallbacksHoldUpOnlyTheirOwnStreams) {
  run(GetParam().job(2), [](const Rank& self) {
    Gate gate;
    const std::vector<HostStream> streams(self.rank == 0 ? 3 : 0);
    const tutti_stream_callback_t block = [](void* user, tutti_result_t) { static_cast<Gate*>(user)->pass(); };
    for (const HostStream& stream : streams) {
      for (int i = 0; i < 2; ++i) EXPECT_OK(tutti_stream_notify(stream, block, &gate));
    }
    EXPECT_TRUE(gate.comes_to_hold(static_cast<int>(streams.size())));
    expect_other_work_to_go_on(self, self.world);
    EXPECT_EQ(gate.arrivals, streams.size());
    gate.is_open = true;
    for (const HostStream& stream : streams) EXPECT_OK(tutti_stream_wait(stream));
    EXPECT_EQ(gate.arrivals, 2 * streams.size());
  });
}

// Only rank 1 combines in this scan.
void expect_operator_to_block_alone(const Rank& self, int first_to_call) {
  tutti_group_t stalled = copy_of_world(self);
  Gate gate;
  const tutti_op_t op = gate.create_sum();
  int value = 1;
  const HostStream stream;
  if (self.rank != first_to_call) self.meet();
  EXPECT_OK(tutti_scan(&value, &value, 1, TUTTI_INT32, op, stalled, stream));
  if (self.rank == first_to_call) self.meet();
  EXPECT_TRUE(gate.comes_to_hold(self.rank));
  expect_other_work_to_go_on(self, self.world);
  gate.is_open = true;
  EXPECT_OK(tutti_stream_wait(stream));
  EXPECT_EQ(value, self.rank + 1);
  EXPECT_OK(tutti_op_destroy(op));
}

TEST_P(Progress, ABlockedUserOperatorHoldsUpNoOtherGroup) {
  run(GetParam().job(2), [](const Rank& self) { expect_operator_to_block_alone(self, 1); });
}

TEST_P(Progress, ACallIsQueuedWithoutRunningItsOperatorAlsoWhereItsOperandsHaveCome) {
  run(GetParam().job(2), [](const Rank& self) { expect_operator_to_block_alone(self, 0); });
}

TEST_P(Progress, ACallbackMayMakeBlockingCallsAndWaitForOtherStreams) {
  run(GetParam().job(2), [](const Rank& self) {
    std::function<void()> calls = [&] {
      int value = 1;
      const HostStream other;
      EXPECT_OK(tutti_all_reduce(&value, &value, 1, TUTTI_INT32, TUTTI_SUM, self.world, nullptr));
      EXPECT_OK(tutti_all_reduce(&value, &value, 1, TUTTI_INT32, TUTTI_SUM, self.world, other));
      EXPECT_OK(tutti_stream_wait(other));
      EXPECT_EQ(value, 4);
      expect_other_work_to_go_on(self, self.world);
    };
    const HostStream stream;
    EXPECT_OK(tutti_barrier(self.world, stream));
    EXPECT_OK(tutti_stream_notify(
        stream, [](void* user, tutti_result_t) { (*static_cast<std::function<void()>*>(user))(); }, &calls));
    EXPECT_OK(tutti_stream_wait(stream));
  });
}

std::atomic<long> allocation_count = 0;

// Of all threads. The best round counts, since pools grow with the ranks' timing and the watchdog allocates now and
// then.
void expect_no_allocations_once_warm(const Job& job, const std::function<void(const Rank&, std::vector<int>&)>& calls) {
  refuse_allocations_by([] { return ++allocation_count < 0; });
  std::atomic<long> fewest = LONG_MAX;
  run(job, [&](const Rank& self) {
    std::vector<int> memory(1 << 20);
    for (int round = 0; round < 20 && fewest != 0; ++round) {
      const long before = allocation_count;
      self.meet();
      for (int i = 0; i < 5; ++i) calls(self, memory);
      self.meet();
      if (self.rank == 0) fewest = std::min(fewest.load(), allocation_count - before);
      self.meet();
    }
  });
  refuse_allocations_by(nullptr);
  EXPECT_EQ(fewest, 0);
}

TEST_P(Progress, UnevenCallsAllocateNothingOnceWarm) {
  expect_no_allocations_once_warm(GetParam().job(3), [](const Rank& self, std::vector<int>& memory) {
    // Counts that a call has not had before, as in a real program.
    thread_local size_t step = 0;
    ++step;
    const size_t counts[] = {500 - step, 0, 7 + step}, own = counts[self.rank], owns[] = {own, own, own};
    int *in = memory.data(), *out = in + memory.size() / 2;
    constexpr tutti_type_t type = TUTTI_INT32;
    EXPECT_OK(tutti_all_gather_v(in, out, counts, nullptr, type, self.world, nullptr));
    EXPECT_OK(tutti_reduce_scatter_v(in, out, counts, nullptr, type, TUTTI_SUM, self.world, nullptr));
    EXPECT_OK(tutti_all_to_all_v(in, counts, nullptr, out, owns, nullptr, type, self.world, nullptr));
    EXPECT_OK(tutti_gather_v(in, own, out, counts, nullptr, type, 1, self.world, nullptr));
    EXPECT_OK(tutti_scatter_v(in, counts, nullptr, out, own, type, 2, self.world, nullptr));
  });
}

TEST_P(Progress, RequestsAllocateNothingOnceWarm) {
  expect_no_allocations_once_warm(GetParam().job(2), [](const Rank& self, std::vector<int>& memory) {
    thread_local int tag = 0;
    for (const size_t count : {2, 5000, 300'007}) {
      tutti_request_t send = nullptr, receive = nullptr;
      ++tag;
      EXPECT_OK(tutti_irecv(memory.data(), count, TUTTI_INT32, 1 - self.rank, tag, self.world, &receive));
      EXPECT_OK(tutti_isend(&memory[count], count, TUTTI_INT32, 1 - self.rank, tag, self.world, &send));
      EXPECT_OK(tutti_request_wait(receive, nullptr));
      EXPECT_OK(tutti_request_wait(send, nullptr));
    }
  });
}

// The interrupt check also tells when the thread under test has begun to wait.
thread_local bool is_under_test = false;
std::atomic<bool> has_waited = false;

enum class Ending { own_abort, peers_abort, interrupt };
void PrintTo(Ending ending, std::ostream* out) {
  *out << std::array{"OwnAbort", "PeersAbort", "Interrupt"}[static_cast<size_t>(ending)];
}

// Rank 0 makes the call, which rank 1 never joins. The abort hits the world.
void expect_wait_to_end(const Rank& self, Ending ending, const std::function<tutti_result_t()>& call) {
  const auto abort_once_it_waits = [&] {
    EXPECT_TRUE(comes_true([] { return has_waited.load(); }));
    EXPECT_OK(tutti_group_abort(self.world, "out of fuel"));
  };
  if (self.rank == 0) has_waited = false;
  self.meet();
  if (self.rank == 0) {
    const tutti_interrupt_check_t interrupt = [] { return is_under_test ? 1 : 0; }, observe = [] {
      if (is_under_test) has_waited = true;
      return 0;
    };
    tutti_set_interrupt_check(ending == Ending::interrupt ? interrupt : observe);
    std::jthread aborter;
    if (ending == Ending::own_abort) aborter = std::jthread(abort_once_it_waits);
    is_under_test = true;
    EXPECT_ERROR(call(), TUTTI_ERROR_ABORTED, ending == Ending::interrupt ? "interrupt" : "aborted");
    is_under_test = false;
    tutti_set_interrupt_check(nullptr);
  } else if (ending == Ending::peers_abort) {
    abort_once_it_waits();
  }
  self.meet();
}

class Waits : public testing::TestWithParam<Ending> {
 protected:
  const Job job_{.size = 2, .settings = {"TUTTI_TIMEOUT=10"}};
};
INSTANTIATE_TEST_SUITE_P(EndOn, Waits, testing::Values(Ending::own_abort, Ending::peers_abort, Ending::interrupt),
                         testing::PrintToStringParamName());

// A group's first rank leads the agreement. The rank that waits does not lead where its peer aborts.
TEST_P(Waits, ForTheMembersOfANewGroup) {
  run(job_, [](const Rank& self) {
    const int leader = GetParam() == Ending::peers_abort ? 1 : 0, members[] = {leader, 1 - leader};
    tutti_group_t group = nullptr;
    expect_wait_to_end(self, GetParam(), [&] { return tutti_group_create("pair", members, 2, &group); });
  });
}

TEST_P(Waits, ForTheSurvivorsOfAShrink) {
  run(job_, [](const Rank& self) {
    tutti_group_t group = self.world, survivors = nullptr;
    if (GetParam() == Ending::peers_abort) {
      ASSERT_OK(tutti_group_split(self.world, 0, -self.rank, &group));
    }
    expect_wait_to_end(self, GetParam(), [&] { return tutti_group_shrink(group, &survivors); });
  });
}

TEST_P(Waits, ForARequest) {
  run(job_, [](const Rank& self) {
    Posted receive = post_receive(self.world, TUTTI_ANY_RANK, TUTTI_ANY_TAG, 8);
    expect_wait_to_end(self, GetParam(), [&] { return receive.wait(); });
    // While rank 1 still has its buffer.
    EXPECT_OK(tutti_finalize());
  });
}

// The call ahead is held in its operator, so it is not its end that frees the next.
TEST_P(Waits, ForATurnBehindAnotherThreadsCollective) {
  run(job_, [](const Rank& self) {
    Gate gate;
    const tutti_op_t op = gate.create_sum();
    std::jthread ahead([&] {
      int in = 1, out = 0;
      tutti_reduce(&in, &out, 1, TUTTI_INT32, op, 0, self.world, nullptr);
    });
    if (self.rank == 1) ahead.join();
    EXPECT_TRUE(gate.comes_to_hold(1 - self.rank));
    expect_wait_to_end(self, GetParam(), [&] { return tutti_barrier(self.world, nullptr); });
    gate.is_open = true;
    EXPECT_OK(tutti_op_destroy(op));
  });
}

}  // namespace
}  // namespace tutti::test
