// A rank that gets no memory for a while: on the caller's thread, on its control thread, or on both.
#include <pthread.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "api/boundary.h"
#include "context/tuning_file.h"
#include "guest/scratch.h"
#include "runtime/failing_new.h"

namespace {

// One rank's allocations are granted so often, and then refused so often.
std::atomic<long> grants_left{0}, refusals_left{0};
thread_local bool is_short_of_memory = false;

}  // namespace

namespace tutti::test {
namespace {

constexpr long for_good = 1L << 60;

void refuse_memory(long grants, long refusals) {
  refuse_allocations_by(
      [] { return is_short_of_memory && refusals_left > 0 && --grants_left < 0 && --refusals_left >= 0; });
  grants_left = grants;
  refusals_left = refusals;
}

Services& services_of_world(const Rank& self) { return pin_group(self.world)->communicator().services(); }

// Has rank 1's control thread run a handler that marks it, through a topic that host groups leave alone. Rank 2 sends
// it, so that the connection between ranks 0 and 1 is yet to be made.
void mark_control_thread(const Rank& self) {
  static std::atomic<bool> is_marked;
  if (self.rank == 1) {
    is_marked = false;
    Control& control = services_of_world(self).control;
    control.subscribe(Topic::gpu_position,
                      [](int, Reader&, const Descriptor&) { is_marked = is_short_of_memory = true; });
    // A thread that has sent this, about a group that nobody has, also sees the handler.
    const auto receipt = std::make_shared<int>();
    control.post(2, Topic::gpu_position, Writer().put(uint64_t{2}), {}, receipt);
    while (receipt.use_count() > 1) std::this_thread::sleep_for(1ms);
  }
  self.meet();
  if (self.rank == 2) services_of_world(self).control.post(1, Topic::gpu_position, {});
  while (!is_marked) std::this_thread::sleep_for(1ms);
  self.meet();
}

void await_failure(tutti_group_t group) {
  for (Stopwatch waited; tutti_group_status(group) == TUTTI_SUCCESS && waited.lap() < 60s;)
    std::this_thread::sleep_for(1ms);
}

class NoMemory : public testing::TestWithParam<Transport> {
 protected:
  void TearDown() override { refuse_memory(0, 0); }

  // Refuses each `step`th allocation of the control thread in turn, while ranks 0 and 1 first talk.
  void exchange_and_abort(long step) {
    for (long grants = 0, is_spent = 1; is_spent != 0 && !HasFailure(); grants += step) {
      const Scratch scratch;
      run(GetParam().job(3, {"TUTTI_TIMEOUT=30", "TUTTI_HISTORY_DIR=" + scratch.folder}), [&](const Rank& self) {
        mark_control_thread(self);
        if (self.rank == 1) refuse_memory(grants, 2);
        self.meet();
        int value = self.rank == 0 ? 42 : 0;
        if (self.rank < 2) {
          const tutti_result_t result = self.rank == 0 ? tutti_send(&value, 1, TUTTI_INT32, 1, self.world, nullptr)
                                                       : tutti_recv(&value, 1, TUTTI_INT32, 0, self.world, nullptr);
          // A plugin cannot go on after a failed allocation.
          const bool has_told_why = std::strstr(tutti_last_error(), "Out of memory") != nullptr;
          EXPECT_TRUE(result == TUTTI_SUCCESS ? value == 42 : has_told_why) << grants << ": " << tutti_last_error();
        }
        self.meet();
        if (self.rank == 0) tutti_group_abort(self.world, "the end");
        await_failure(self.world);
        EXPECT_NE(tutti_group_status(self.world), TUTTI_SUCCESS);
        self.meet();
      });
      is_spent = refusals_left < 2 ? 1 : 0;
      refuse_memory(0, 0);
    }
  }
};

TEST_P(NoMemory, FailsAGroupAtOnceAndTellsThePeersLater) {
  for (const bool is_destroyed : {false, true}) {
    const Scratch scratch;
    run(GetParam().job(3, {"TUTTI_HISTORY_DIR=" + scratch.folder, "TUTTI_TRACE_FILE=" + scratch.path("trace")}),
        [&](const Rank& self) {
          tutti_group_t group = nullptr;
          ASSERT_OK(tutti_group_create("group", std::array{0, 1, 2}.data(), 3, &group));
          EXPECT_OK(tutti_barrier(group, nullptr));
          mark_control_thread(self);
          if (self.rank == 1) {
            const Error cause(TUTTI_ERROR_SYSTEM, "the first cause");
            refuse_memory(0, for_good);
            is_short_of_memory = true;
            pin_group(group)->communicator().fail(cause);
            is_short_of_memory = false;
            EXPECT_ERROR(tutti_group_status(group), TUTTI_ERROR_SYSTEM, "the first cause");
            if (is_destroyed) tutti_group_destroy(group);
            std::this_thread::sleep_for(30ms);
            refuse_memory(0, 0);
          } else {
            await_failure(group);
            EXPECT_ERROR(tutti_group_status(group), TUTTI_ERROR_SYSTEM, "the first cause");
          }
          self.meet();
        });
  }
}

TEST_P(NoMemory, LosesNoControlMessage) { exchange_and_abort(11); }

class SlowNoMemory : public NoMemory {};
TEST_P(SlowNoMemory, LosesNoControlMessageWhicheverAllocationFails) { exchange_and_abort(1); }

TEST_P(NoMemory, DoesNotHoldUpFinalize) {
  run(GetParam().job(3), [](const Rank& self) {
    EXPECT_OK(tutti_barrier(self.world, nullptr));
    mark_control_thread(self);
    if (self.rank == 1) refuse_memory(0, for_good);
    const Instant start = Clock::now();
    EXPECT_OK(tutti_finalize());
    EXPECT_LT(Clock::now() - start, 60s);
  });
}

INSTANTIATE_TEST_SUITE_P(Each, NoMemory, testing::Values(transports()[0], transports()[2]), name_of_transport);
INSTANTIATE_TEST_SUITE_P(Slow, SlowNoMemory, testing::Values(transports()[0], transports()[2]), name_of_transport);

TEST(TuningTable, ThatMeetsNoMemoryThrows) {
  const Scratch scratch;
  const std::string path = scratch.write("table", to_json_text({{2, 1, 2, 2}, {{.max_bytes = 5}}}));
  size_t rules = 0;
  for (long grants = 0; rules == 0 && grants < 1000; ++grants) {
    refuse_memory(grants, for_good);
    is_short_of_memory = true;
    try {
      rules = read_tuning_file(path).rules.size();
    } catch (const std::bad_alloc&) {
      // The next round gets further.
    }
    is_short_of_memory = false;
  }
  refuse_memory(0, 0);
  EXPECT_EQ(rules, 1U);
}

}  // namespace
}  // namespace tutti::test
