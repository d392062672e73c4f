// No call of the NCCL library passes for another. Every step has the same counts, and its data names it.
#include <gtest/gtest.h>
#include <nccl.h>

#include <array>
#include <barrier>
#include <deque>
#include <optional>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/failing_new.h"

// RCCL's, so nccl.h lacks it. Tutti refuses it.
extern "C" ncclResult_t pncclAllReduceWithBias(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t,
                                               cudaStream_t, const void*);

namespace {

using tutti::test::FailingAllocation;

constexpr int group_size = 3;
constexpr int every_rank = -1;
constexpr int step_count = 4;

enum class Shape { all_reduce, broadcast, two_grouped, split, ring };
enum class Mistake { null_buffer, bad_type, unsupported, simulated, none };
constexpr std::array all_shapes{Shape::all_reduce, Shape::broadcast, Shape::two_grouped, Shape::split, Shape::ring};

struct Trial {
  Shape shape;
  int victim;
  int bad_step;
  Mistake mistake;
  int good_allocations = -1;
  bool has_reached_allocation = false;
};

// One rank's step. Its calls allocate nothing themselves.
struct Step {
  ncclComm_t comm;
  int rank;
  int number;
  int root;
  Mistake mistake;
  int in = 100 * number;
  std::array<int, 2> out{};
  ncclComm_t child = nullptr;
  bool has_failed = false;

  void note(ncclResult_t result) { has_failed |= result != ncclSuccess; }
  int* target() { return mistake == Mistake::null_buffer ? nullptr : &out[0]; }
  ncclDataType_t type() const { return mistake == Mistake::bad_type ? ncclNumTypes : ncclInt; }

  void sum() {
    note(mistake == Mistake::unsupported ? pncclAllReduceWithBias(&in, target(), 1, type(), ncclSum, comm, nullptr, &in)
                                         : ncclAllReduce(&in, target(), 1, type(), ncclSum, comm, nullptr));
  }

  void end_group() {
    ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
    note(mistake == Mistake::simulated ? ncclGroupSimulateEnd(&estimate) : ncclGroupEnd());
  }

  void call(Shape shape) {
    if (shape == Shape::all_reduce) sum();
    if (shape == Shape::broadcast) note(ncclBroadcast(&in, target(), 1, type(), root, comm, nullptr));
    if (shape == Shape::two_grouped) {
      note(ncclAllReduce(&in, &out[1], 1, ncclInt, ncclSum, comm, nullptr));
      sum();
    }
    if (shape == Shape::ring) {
      note(ncclSend(&in, 1, ncclInt, (rank + 1) % group_size, comm, nullptr));
      note(ncclRecv(target(), 1, type(), (rank + group_size - 1) % group_size, comm, nullptr));
    }
    // The keys turn the ranks by the step's number.
    if (shape == Shape::split)
      note(ncclCommSplit(comm, 0, (rank + number) % group_size, mistake == Mistake::null_buffer ? nullptr : &child,
                         nullptr));
  }

  void expect_own_data(Shape shape) const {
    if (shape == Shape::split) {
      int new_rank = -1;
      EXPECT_EQ(ncclCommUserRank(child, &new_rank), ncclSuccess);
      EXPECT_EQ(new_rank, (rank + number) % group_size);
      return;
    }
    const int expected = shape == Shape::broadcast || shape == Shape::ring ? in : group_size * in;
    EXPECT_EQ(out, (std::array{expected, shape == Shape::two_grouped ? expected : 0}));
  }
};

bool applies(Mistake mistake, Shape shape) {
  if (mistake == Mistake::unsupported) return shape == Shape::all_reduce || shape == Shape::two_grouped;
  return mistake != Mistake::bad_type || shape != Shape::split;
}

// False where it failed.
bool take_step(const Trial& trial, ncclComm_t comm, int rank, int number) {
  SCOPED_TRACE(testing::Message() << "rank " << rank << ", step " << number);
  const bool is_bad = number == trial.bad_step && (trial.victim == rank || trial.victim == every_rank);
  Step step{comm, rank, number, std::max(trial.victim, 0), is_bad ? trial.mistake : Mistake::none};
  const bool is_grouped =
      trial.shape == Shape::two_grouped || trial.shape == Shape::ring || step.mistake == Mistake::simulated;
  if (is_grouped) step.note(ncclGroupStart());
  {
    std::optional<FailingAllocation> failing;
    if (is_bad) failing.emplace(trial.good_allocations + 1);
    step.call(trial.shape);
    if (is_grouped) step.end_group();
  }
  EXPECT_TRUE(step.has_failed || step.mistake == Mistake::none);
  if (!step.has_failed) step.expect_own_data(trial.shape);
  ncclCommDestroy(step.child);
  return !step.has_failed;
}

void take_steps(Trial& trial, ncclComm_t comm, int rank, std::barrier<>& meeting) {
  SCOPED_TRACE(testing::Message() << "shape " << static_cast<int>(trial.shape) << ", victim " << trial.victim
                                  << ", bad step " << trial.bad_step << ", mistake " << static_cast<int>(trial.mistake)
                                  << ", allocation " << trial.good_allocations);
  for (int number = 1; number <= step_count; ++number) {
    const bool has_run = take_step(trial, comm, rank, number);
    if (trial.victim != every_rank) continue;
    // A refused transfer fails the communicator, which a slower rank's earlier step must not meet.
    meeting.arrive_and_wait();
    EXPECT_EQ(has_run, trial.shape == Shape::ring ? number < trial.bad_step : number != trial.bad_step);
  }
  if (rank == trial.victim) trial.has_reached_allocation = FailingAllocation::has_happened();
}

class NcclOrder : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(ncclCommInitAll(worlds_.data(), group_size, nullptr), ncclSuccess); }
  void TearDown() override {
    for (ncclComm_t world : worlds_) ncclCommDestroy(world);
  }

  // All at once, each on a communicator of its own, since a mismatch takes most of a second to be diagnosed.
  void run(std::vector<Trial>& trials) {
    std::vector<std::array<ncclComm_t, group_size>> comms(trials.size());
    for (auto& ranks : comms) {
      ncclGroupStart();
      for (int rank = 0; rank < group_size; ++rank) ncclCommSplit(worlds_[rank], 0, rank, &ranks[rank], nullptr);
      ASSERT_EQ(ncclGroupEnd(), ncclSuccess) << ncclGetLastError(nullptr);
    }
    std::deque<std::barrier<>> meetings;
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < trials.size(); ++i) {
      std::barrier<>& meeting = meetings.emplace_back(group_size);
      for (int rank = 0; rank < group_size; ++rank)
        threads.emplace_back(take_steps, std::ref(trials[i]), comms[i][rank], rank, std::ref(meeting));
    }
    threads.clear();
    for (const auto& ranks : comms) {
      for (ncclComm_t comm : ranks) ncclCommDestroy(comm);
    }
  }

  void run_seeded(bool on_all_ranks) {
    std::mt19937 random(11);
    const auto below = [&](int limit) { return static_cast<int>(random() % static_cast<unsigned>(limit)); };
    std::vector<Trial> trials;
    for (const Shape shape : all_shapes) {
      for (const Mistake mistake :
           {Mistake::null_buffer, Mistake::bad_type, Mistake::unsupported, Mistake::simulated}) {
        if (applies(mistake, shape))
          trials.push_back({shape, on_all_ranks ? every_rank : below(group_size), 1 + below(2), mistake});
      }
    }
    run(trials);
  }

  std::array<ncclComm_t, group_size> worlds_{};
};

TEST_F(NcclOrder, NoRankGetsAnotherStepsDataAfterOneRefuses) { run_seeded(false); }

TEST_F(NcclOrder, OnlyATransferThatAllRefuseFailsTheCommunicator) { run_seeded(true); }

// How often a call allocates depends on what its thread finds to do while it waits. So each shape goes on until a
// trial's call ends before the allocation that was to fail.
TEST_F(NcclOrder, NoRankGetsAnotherStepsDataWhicheverAllocationFails) {
  constexpr int allocations_per_batch = 21;
  std::vector<Shape> shapes{Shape::two_grouped, Shape::split, Shape::ring, Shape::all_reduce};
  for (int first = 0; !shapes.empty(); first += allocations_per_batch) {
    ASSERT_LT(first, 1000) << "a call allocates without end";
    const int last = first + allocations_per_batch - 1;
    std::vector<Trial> trials;
    for (int good = first; good <= last; ++good) {
      // An all-reduce allocates only to word its refusal.
      for (const Shape shape : shapes)
        trials.push_back(
            {shape, good % group_size, 2, shape == Shape::all_reduce ? Mistake::null_buffer : Mistake::none, good});
    }
    run(trials);
    for (const Trial& trial : trials) {
      EXPECT_TRUE(trial.good_allocations != 0 || trial.has_reached_allocation) << "no allocation was made to fail";
      if (trial.good_allocations == last && !trial.has_reached_allocation) std::erase(shapes, trial.shape);
    }
  }
}

TEST_F(NcclOrder, EveryThreadThatWaitsForAFailedGroupCallIsTold) {
  std::array<ncclResult_t, 4> results{};
  {
    std::vector<std::jthread> threads;
    for (ncclResult_t& result : results) {
      threads.emplace_back([&] {
        std::array<int, 2> values{};
        ncclGroupStart();
        for (int& value : values) ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, worlds_[0], nullptr);
        result = ncclGroupEnd();
      });
    }
    // Either order must work. The pause makes it likely that all are waiting.
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    EXPECT_EQ(ncclCommAbort(std::exchange(worlds_[1], nullptr)), ncclSuccess);
  }
  for (const ncclResult_t result : results) EXPECT_EQ(result, ncclRemoteError);
  EXPECT_EQ(ncclCommFinalize(worlds_[0]), ncclRemoteError);
  ncclResult_t state = ncclSuccess;
  EXPECT_EQ(ncclCommGetAsyncError(worlds_[0], &state), ncclSuccess);
  EXPECT_EQ(state, ncclRemoteError);
}

}  // namespace
