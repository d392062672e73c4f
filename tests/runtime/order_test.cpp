// No call passes for another. One rank fails one step of several that look alike, and every value names its step.
#include <atomic>
#include <random>
#include <thread>

#include "runtime/exercise.h"
#include "runtime/failing_new.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

constexpr int step_ranks = 3;

enum class Form {
  all_reduce,
  average,
  reduce,
  broadcast,
  all_gather,
  gather,
  scatter,
  all_to_all_v,
  ring,
  split,
  count
};
enum class Mishap { none, no_buffer, bad_type, stale_stream, front_end, allocation, no_memory, count };

struct Trial {
  Form form = Form::all_reduce;
  size_t count = 1;
  bool is_queued = false;
  int root = 0;
  int victim = 0;  // -1: every rank.
  int failing_step = 1;
  Mishap mishap = Mishap::none;
  long allocation = 1;
};

class Steps {
 public:
  Steps(const Rank& self, const Trial& trial, tutti_stream_t stream)
      : self_(self), trial_(trial), stream_(trial.is_queued ? stream : nullptr), counts_(step_ranks, trial.count) {
    EXPECT_OK(tutti_group_split(self.world, 0, 0, &group_));
  }
  ~Steps() {
    self_.meet();
    EXPECT_OK(tutti_group_destroy(group_));
  }

  // The result of a barrier after the steps.
  tutti_result_t run() {
    for (int step = 1; step <= 4; ++step) {
      const bool fails = step == trial_.failing_step && (trial_.victim < 0 || trial_.victim == self_.rank);
      in_.assign(step_ranks * trial_.count, value_of(step, self_.rank));
      out_.assign(step_ranks * trial_.count, 0);
      tutti_result_t result = attempt(step, fails ? trial_.mishap : Mishap::none);
      if (result == TUTTI_SUCCESS) result = tutti_stream_wait(stream_);
      EXPECT_NE(result, TUTTI_ERROR_TIMEOUT) << tutti_last_error();
      if (result == TUTTI_SUCCESS) check(step);
      has_had_mishap |= fails && result != TUTTI_SUCCESS;
    }
    return tutti_barrier(group_, nullptr);
  }

  bool has_had_mishap = false;
  bool has_lacked_memory = false;

 private:
  static int value_of(int step, int rank) { return 1000 * step + rank; }

  tutti_result_t attempt(int step, Mishap mishap) {
    switch (mishap) {
      case Mishap::no_buffer:
        return call(step, nullptr, nullptr, TUTTI_INT32, stream_);
      case Mishap::bad_type:
        return call(step, in_.data(), out_.data(), -7, stream_);
      case Mishap::stale_stream:
        return call(step, in_.data(), out_.data(), TUTTI_INT32, reinterpret_cast<tutti_stream_t>(this));
      case Mishap::front_end:
        EXPECT_OK(trial_.form == Form::ring ? tutti_group_abort(group_, "no") : tutti_group_refuse(group_, "no"));
        return TUTTI_ERROR_ARGUMENT;
      case Mishap::allocation:
      case Mishap::no_memory: {
        const FailingAllocation failure(trial_.allocation, mishap == Mishap::no_memory);
        const tutti_result_t result = call(step, in_.data(), out_.data(), TUTTI_INT32, stream_);
        has_lacked_memory = FailingAllocation::has_happened();
        return result;
      }
      default:
        return call(step, in_.data(), out_.data(), TUTTI_INT32, stream_);
    }
  }

  tutti_result_t call(int step, int* in, int* out, tutti_type_t type, tutti_stream_t stream) {
    const size_t count = trial_.count;
    switch (trial_.form) {
      case Form::all_reduce:
        return tutti_all_reduce(in, out, count, type, TUTTI_SUM, group_, stream);
      case Form::average:
        return tutti_all_reduce(in, out, count, type, TUTTI_AVG, group_, stream);
      case Form::reduce:
        return tutti_reduce(in, out, count, type, TUTTI_SUM, trial_.root, group_, stream);
      case Form::broadcast:
        return tutti_broadcast(in, out, count, type, trial_.root, group_, stream);
      case Form::all_gather:
        return tutti_all_gather(in, out, count, type, group_, stream);
      case Form::gather:
        return tutti_gather(in, out, count, type, trial_.root, group_, stream);
      case Form::scatter:
        return tutti_scatter(in, out, count, type, trial_.root, group_, stream);
      case Form::all_to_all_v:
        return tutti_all_to_all_v(in, counts_.data(), nullptr, out, counts_.data(), nullptr, type, group_, stream);
      case Form::ring: {
        const tutti_transfer_t batch[] = {{TUTTI_SEND, in, count, type, (self_.rank + 1) % step_ranks},
                                          {TUTTI_RECV, out, count, type, (self_.rank + 2) % step_ranks}};
        return tutti_batch(batch, 2, group_, stream);
      }
      default:
        // The step is the color, so a part with all the ranks holds no other step's.
        const bool is_sound = in != nullptr && type == TUTTI_INT32 && stream == stream_;
        return tutti_group_split(group_, step, 0, is_sound ? &part_ : nullptr);
    }
  }

  void check(int step) {
    if (trial_.form == Form::split) {
      int size = 0;
      EXPECT_OK(tutti_group_size(part_, &size));
      EXPECT_EQ(size, step_ranks);
      EXPECT_NE(tutti_barrier(part_, nullptr), TUTTI_ERROR_TIMEOUT);
      EXPECT_OK(tutti_group_destroy(part_));
      return;
    }
    std::vector<int> blocks;
    const bool is_root = self_.rank == trial_.root;
    if (trial_.form == Form::all_reduce || (trial_.form == Form::reduce && is_root)) blocks = {3000 * step + 3};
    if (trial_.form == Form::average) blocks = {value_of(step, 1)};
    if (trial_.form == Form::broadcast || trial_.form == Form::scatter) blocks = {value_of(step, trial_.root)};
    if (trial_.form == Form::ring) blocks = {value_of(step, (self_.rank + 2) % step_ranks)};
    if (trial_.form == Form::all_gather || trial_.form == Form::all_to_all_v ||
        (trial_.form == Form::gather && is_root))
      blocks = {value_of(step, 0), value_of(step, 1), value_of(step, 2)};
    std::vector<int> expected;
    for (const int value : blocks) expected.insert(expected.end(), trial_.count, value);
    expected.resize(out_.size());
    EXPECT_TRUE(out_ == expected) << "step " << step << " begins with " << out_[0];
  }

  const Rank& self_;
  Trial trial_;
  tutti_stream_t stream_;
  std::vector<size_t> counts_;
  tutti_group_t group_ = nullptr;
  tutti_group_t part_ = nullptr;
  std::vector<int> in_;
  std::vector<int> out_;
};

void run_steps(const Transport& transport, const std::function<void(const Rank&, tutti_stream_t)>& body) {
  run(transport.job(step_ranks, {"TUTTI_TIMEOUT=30"}), [&](const Rank& self) {
    tutti_stream_t stream = nullptr;
    ASSERT_OK(tutti_stream_create(&stream));
    body(self, stream);
    EXPECT_OK(tutti_stream_destroy(stream));
  });
}

class Order : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, Order, testing::Values(transports().front(), transports().back()), name_of_transport);

TEST_P(Order, NoRankGetsAnotherStepsData) {
  run_steps(GetParam(), [](const Rank& self, tutti_stream_t stream) {
    for (unsigned seed = 0; seed < 40; ++seed) {
      SCOPED_TRACE(testing::Message() << "seed " << seed);
      std::mt19937 random(seed);
      const auto below = [&](int end) { return static_cast<int>(random() % static_cast<unsigned>(end)); };
      const Trial trial{.form = static_cast<Form>(seed % static_cast<unsigned>(Form::count)),
                        .count = std::array<size_t, 3>{1, 601, 40001}[random() % 3],
                        .is_queued = below(2) == 0,
                        .root = below(step_ranks),
                        .victim = below(step_ranks),
                        .failing_step = 1 + below(3),
                        .mishap = static_cast<Mishap>(1 + below(static_cast<int>(Mishap::front_end)))};
      Steps steps(self, trial, stream);
      EXPECT_EQ(steps.run(), trial.form == Form::ring ? TUTTI_ERROR_ABORTED : TUTTI_ERROR_MISMATCH);
      EXPECT_TRUE(steps.has_had_mishap || self.rank != trial.victim);
    }
  });
}

TEST_P(Order, NorWhenEachAllocationFailsInTurn) {
  std::atomic<bool> has_lacked_memory;
  std::atomic<int> failures = 0;
  run_steps(GetParam(), [&](const Rank& self, tutti_stream_t stream) {
    for (Trial trial : {Trial{.form = Form::all_gather, .is_queued = true}, Trial{.form = Form::average},
                        Trial{.form = Form::all_to_all_v, .failing_step = 2},
                        Trial{.form = Form::split, .failing_step = 2}, Trial{.form = Form::ring, .is_queued = true}}) {
      for (long turn = 0; turn == 0 || has_lacked_memory; ++turn) {
        SCOPED_TRACE(testing::Message() << "form " << static_cast<int>(trial.form) << ", turn " << turn);
        trial.victim = 1;
        trial.allocation = turn / 2 + 1;
        trial.mishap = turn % 2 == 0 ? Mishap::allocation : Mishap::no_memory;
        Steps steps(self, trial, stream);
        EXPECT_NE(steps.run(), TUTTI_ERROR_TIMEOUT);
        if (self.rank != trial.victim) continue;
        has_lacked_memory = steps.has_lacked_memory;
        failures += steps.has_had_mishap ? 1 : 0;
      }
    }
  });
  EXPECT_GT(failures, 20);
}

TEST_P(Order, ACollectiveThatAllRefuseLeavesTheGroupUsable) {
  run_steps(GetParam(), [](const Rank& self, tutti_stream_t stream) {
    for (int form = 0; form < static_cast<int>(Form::count); ++form) {
      if (static_cast<Form>(form) == Form::ring) continue;
      // Each rank has a reason of its own.
      const auto mishap = static_cast<Mishap>(1 + (form + self.rank) % static_cast<int>(Mishap::front_end));
      Steps steps(self, {.form = static_cast<Form>(form), .is_queued = form % 2 == 0, .victim = -1, .mishap = mishap},
                  stream);
      EXPECT_OK(steps.run());
      EXPECT_TRUE(steps.has_had_mishap);
    }
  });
}

TEST(Refusals, ReachPeersThatWaitWithTheirReason) {
  run({.size = 3}, [](const Rank& self) {
    if (self.rank == 1) {
      const FailingAllocation no_memory(1, true);
      const tutti_result_t first = tutti_group_refuse(self.world, "the batch\nis empty");
      const tutti_result_t second = tutti_group_refuse(self.world, nullptr);
      ASSERT_TRUE(first == TUTTI_SUCCESS && second == TUTTI_SUCCESS && !FailingAllocation::has_happened());
    } else {
      EXPECT_ERROR(tutti_barrier(self.world, nullptr), TUTTI_ERROR_MISMATCH, "barrier #1", "rank 1 (",
                   "refused (the batch\\nis empty)");
    }
    self.meet();
    EXPECT_ERROR(tutti_barrier(self.world, nullptr), TUTTI_ERROR_MISMATCH, "refused");
  });
}

// The first of rank 0's two calls does not reach rank 2, whose numbers then agree with its own.
TEST(Refusals, ThatStandForSeveralCallsDoNotLineUpWithTheSecond) {
  run({.size = 3, .settings = {"TUTTI_ALGO=direct"}}, [](const Rank& self) {
    int value = self.rank;
    if (self.rank == 2) {
      EXPECT_OK(tutti_group_refuse(self.world, nullptr));
      self.meet();
      EXPECT_ERROR(tutti_broadcast(&value, &value, 1, TUTTI_INT32, 0, self.world, nullptr), TUTTI_ERROR_MISMATCH,
                   "refused");
      return;
    }
    int values[3];
    if (self.rank == 0) {
      EXPECT_OK(tutti_gather(&value, values, 1, TUTTI_INT32, 1, self.world, nullptr));
      EXPECT_OK(tutti_broadcast(&value, &value, 1, TUTTI_INT32, 0, self.world, nullptr));
    }
    self.meet();
    while (tutti_group_status(self.world) == TUTTI_SUCCESS) std::this_thread::sleep_for(1ms);
  });
}

TEST(Refusals, OfASendAbortItsGroup) {
  run({}, [](const Rank& self) {
    int value = 2;
    if (self.rank == 0) {
      EXPECT_ERROR(tutti_send(nullptr, 1, TUTTI_INT32, 1, self.world, nullptr), TUTTI_ERROR_ARGUMENT, "is NULL");
      EXPECT_ERROR(tutti_send(&value, 1, TUTTI_INT32, 1, self.world, nullptr), TUTTI_ERROR_ABORTED, "refused send");
    } else {
      EXPECT_ERROR(tutti_recv(&value, 1, TUTTI_INT32, 0, self.world, nullptr), TUTTI_ERROR_ABORTED, "rank 0",
                   "is NULL");
    }
  });
}

TEST(Splits, DoNotPairWithAnAllGatherOfTheirSize) {
  run({}, [](const Rank& self) {
    int values[4] = {};
    tutti_group_t part = nullptr;
    EXPECT_ERROR(self.rank == 0 ? tutti_group_split(self.world, 0, 0, &part)
                                : tutti_all_gather(values + 2, values, 2, TUTTI_INT32, self.world, nullptr),
                 TUTTI_ERROR_MISMATCH, "called split", "called all_gather");
  });
}

// Seeded copies among eight slots. Each batch is refused, or gives what the sends held when it began.
TEST(OwnTransfers, AreRightOrRefused) {
  run({.size = 1}, [](const Rank& self) {
    int right = 0, rejected = 0;
    for (unsigned seed = 0; seed < 300; ++seed) {
      std::mt19937 random(seed);
      const std::vector before{0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
      std::vector data = before, expected = before;
      std::vector<tutti_transfer_t> batch;
      for (unsigned copies = 1 + seed % 3; copies > 0; --copies) {
        const size_t from = random() % 8, to = random() % 8, count = random() % 3;
        batch.push_back({TUTTI_SEND, &data[from], count, TUTTI_INT32, 0});
        batch.push_back({TUTTI_RECV, &data[to], count, TUTTI_INT32, 0});
        std::copy_n(&before[from], count, &expected[to]);
      }
      tutti_group_t group = nullptr;
      ASSERT_OK(tutti_group_split(self.world, 0, 0, &group));
      const tutti_result_t result = tutti_batch(batch.data(), batch.size(), group, nullptr);
      EXPECT_TRUE(result == TUTTI_SUCCESS || (result == TUTTI_ERROR_ARGUMENT && batch.size() > 2)) << seed;
      EXPECT_EQ(data, result == TUTTI_SUCCESS ? expected : before) << seed;
      ++(result == TUTTI_SUCCESS ? right : rejected);
      EXPECT_OK(tutti_group_destroy(group));
    }
    EXPECT_GT(right, 200);
    EXPECT_GT(rejected, 10);
  });
}

}  // namespace
}  // namespace tutti::test
