// No call of tutti.hpp passes for another. Every step has the same counts, and its data names it.
#include <gtest/gtest.h>

#include <barrier>
#include <functional>
#include <random>
#include <thread>
#include <tutti/tutti.hpp>
#include <vector>

#include "runtime/failing_new.h"

namespace {

using tutti::Group;
using tutti::Input;
using tutti::Output;
using tutti::test::FailingAllocation;

constexpr int group_size = 3;
constexpr int every_rank = -1;
constexpr int step_count = 4;
constexpr size_t block_length = 2;
constexpr size_t whole_length = group_size * block_length;
constexpr size_t block_counts[group_size] = {block_length, block_length, block_length};

struct Operands {
  const Group& group;
  Input in;
  Output out;
  int root;
  tutti_stream_t stream;
  const tutti::Stream* queue = nullptr;
};

struct Collective {
  const char* name;
  size_t in_count;
  size_t out_count;
  int terms;
  bool is_for_root_alone;
  void (*call)(const Operands&);
};

using O = const Operands&;
const Collective all_collectives[] = {
    {"all_reduce", block_length, block_length, group_size, false,
     [](O o) { o.group.all_reduce(o.in, o.out, TUTTI_SUM, o.stream); }},
    {"reduce", block_length, block_length, group_size, true,
     [](O o) { o.group.reduce(o.in, o.out, TUTTI_SUM, o.root, o.stream); }},
    {"broadcast", block_length, block_length, 1, false, [](O o) { o.group.broadcast(o.in, o.out, o.root, o.stream); }},
    {"all_gather", block_length, whole_length, 1, false, [](O o) { o.group.all_gather(o.in, o.out, o.stream); }},
    {"reduce_scatter", whole_length, block_length, group_size, false,
     [](O o) { o.group.reduce_scatter(o.in, o.out, TUTTI_SUM, o.stream); }},
    {"all_to_all", whole_length, whole_length, 1, false, [](O o) { o.group.all_to_all(o.in, o.out, o.stream); }},
    {"gather", block_length, whole_length, 1, true, [](O o) { o.group.gather(o.in, o.out, o.root, o.stream); }},
    {"scatter", whole_length, block_length, 1, false, [](O o) { o.group.scatter(o.in, o.out, o.root, o.stream); }},
    {"all_gather_v", block_length, whole_length, 1, false,
     [](O o) { o.group.all_gather_v(o.in, o.out, {block_counts}, o.stream); }},
    {"reduce_scatter_v", whole_length, block_length, group_size, false,
     [](O o) { o.group.reduce_scatter_v(o.in, {block_counts}, o.out, TUTTI_SUM, o.stream); }},
    {"all_to_all_v", whole_length, whole_length, 1, false,
     [](O o) { o.group.all_to_all_v(o.in, {block_counts}, o.out, {block_counts}, o.stream); }},
    {"gather_v", block_length, whole_length, 1, true,
     [](O o) { o.group.gather_v(o.in, o.out, {block_counts}, o.root, o.stream); }},
    {"scatter_v", whole_length, block_length, 1, false,
     [](O o) { o.group.scatter_v(o.in, {block_counts}, o.out, o.root, o.stream); }},
    {"scan", block_length, block_length, 1, false, [](O o) { o.group.scan(o.in, o.out, TUTTI_MAX, o.stream); }},
    {"all_reduce with a lambda", block_length, block_length, group_size, false,
     [](O o) {
       const std::span in(static_cast<const int*>(o.in.data), o.in.count);
       const auto add = [zero = 0](int a, int b) { return a + b + zero; };
       o.queue ? o.group.all_reduce(in, o.out, add, *o.queue) : o.group.all_reduce(in, o.out, add);
     }},
};

enum class Mistake { short_output, other_type, null_output, own_refusal, none };

struct Trial {
  const Collective& collective;
  int victim;
  int bad_step;
  Mistake mistake;
  bool is_queued;
  int good_allocations = -1;
  bool has_reached_allocation = false;
};

// False where it threw.
bool take_step(const Trial& trial, const Group& group, const tutti::Stream& stream, int step) {
  const int rank = group.rank();
  const bool is_bad = step == trial.bad_step && (trial.victim == rank || trial.victim == every_rank);
  const Mistake mistake = is_bad ? trial.mistake : Mistake::none;
  const std::vector<int> in(trial.collective.in_count, 100 * step);
  std::vector<int> out(trial.collective.out_count);
  // Only a root's buffers are checked in full.
  Operands operands{group, in, out, is_bad ? rank : std::max(trial.victim, 0), nullptr};
  if (trial.is_queued) {
    operands.stream = stream;
    operands.queue = &stream;
  }
  if (mistake == Mistake::short_output) --operands.out.count;
  if (mistake == Mistake::other_type) operands.out.type = TUTTI_FLOAT32;
  if (mistake == Mistake::null_output) operands.out.data = nullptr;
  try {
    {
      std::optional<FailingAllocation> failing;
      if (is_bad) failing.emplace(trial.good_allocations + 1);
      mistake == Mistake::own_refusal ? group.refuse("The program has no data.") : trial.collective.call(operands);
    }
    stream.wait();
  } catch (const std::exception&) {
    return false;
  }
  if (mistake == Mistake::own_refusal) return false;
  EXPECT_EQ(mistake, Mistake::none);
  if (!trial.collective.is_for_root_alone || rank == operands.root) {
    EXPECT_EQ(out, std::vector(out.size(), 100 * step * trial.collective.terms))
        << "rank " << rank << ", step " << step;
  }
  return true;
}

void take_steps(Trial& trial, const Group& group, const tutti::Stream& stream) {
  SCOPED_TRACE(testing::Message() << trial.collective.name << ", victim " << trial.victim << ", step " << trial.bad_step
                                  << ", mistake " << static_cast<int>(trial.mistake) << ", queued " << trial.is_queued
                                  << ", allocation " << trial.good_allocations);
  for (int step = 1; step <= step_count; ++step) {
    const bool has_run = take_step(trial, group, stream, step);
    EXPECT_TRUE(trial.victim != every_rank || has_run == (step != trial.bad_step)) << "step " << step;
  }
  if (group.rank() == trial.victim) trial.has_reached_allocation = FailingAllocation::has_happened();
}

void on_every_rank(const std::function<void(const Group& world, std::barrier<>& meeting)>& body) {
  static constexpr const char* settings[] = {"TUTTI_SOCKET_IFNAME=lo", "TUTTI_TIMEOUT=60", "TUTTI_DEBUG=none", nullptr};
  std::barrier meeting(group_size);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < group_size; ++rank) {
    threads.emplace_back([&, rank] {
      tutti_config_t config = tutti::thread_config("order", rank, group_size);
      config.settings = settings;
      const tutti::Context context(config);
      body(tutti::world(), meeting);
      meeting.arrive_and_wait();
    });
  }
}

// All at once, each on a group of its own, since a mismatch takes most of a second to be diagnosed.
void run(std::vector<Trial>& trials) {
  on_every_rank([&](const Group& world, std::barrier<>& meeting) {
    const std::vector<tutti::Stream> streams(trials.size());
    std::vector<tutti::SubGroup> groups;
    while (groups.size() < trials.size()) {
      if (std::optional<tutti::SubGroup> group = world.split(0)) groups.push_back(std::move(*group));
    }
    meeting.arrive_and_wait();
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < trials.size(); ++i)
      threads.emplace_back(take_steps, std::ref(trials[i]), std::cref(groups[i]), std::cref(streams[i]));
    threads.clear();
    // No rank may need another's departure to end its wait.
    meeting.arrive_and_wait();
  });
}

void run_seeded(bool on_all_ranks) {
  std::mt19937 random(7);
  const auto below = [&](int limit) { return static_cast<int>(random() % static_cast<unsigned>(limit)); };
  std::vector<Trial> trials;
  for (const Collective& collective : all_collectives) {
    for (const Mistake mistake :
         {Mistake::short_output, Mistake::other_type, Mistake::null_output, Mistake::own_refusal})
      trials.push_back(
          {collective, on_all_ranks ? every_rank : below(group_size), 1 + below(2), mistake, below(2) == 0});
  }
  run(trials);
}

TEST(CppOrder, NoRankGetsAnotherStepsDataAfterOneRefuses) { run_seeded(false); }

TEST(CppOrder, AGroupStaysUsableAfterAllRefuse) { run_seeded(true); }

TEST(CppOrder, NoRankGetsAnotherStepsDataWhicheverAllocationFails) {
  constexpr int most_allocations = 12;
  std::vector<Trial> trials;
  for (const Collective& collective : all_collectives) {
    const std::string_view name = collective.name;
    if (!name.starts_with("all_reduce") && name != "all_to_all_v" && name != "scatter") continue;
    for (const Mistake mistake : {Mistake::none, Mistake::short_output}) {
      for (int good = 0; good <= most_allocations; ++good)
        trials.push_back({collective, good % group_size, 2, mistake, true, good});
    }
  }
  run(trials);
  for (const Trial& trial : trials) {
    // A good call with a built-in operator allocates nothing once its stream is warm.
    const bool allocates =
        trial.mistake != Mistake::none || std::string_view(trial.collective.name).ends_with("lambda");
    EXPECT_TRUE(!allocates || trial.good_allocations != 0 || trial.has_reached_allocation)
        << "no allocation was made to fail";
    EXPECT_FALSE(trial.good_allocations == most_allocations && trial.has_reached_allocation) << "some were left out";
  }
}

TEST(CppOrder, TheOtherRanksLearnTheReason) {
  on_every_rank([](const Group& world, std::barrier<>&) {
    if (world.rank() == 1) return world.refuse(std::string("The batch is damaged."));
    try {
      world.barrier();
      ADD_FAILURE() << "the barrier ended without rank 1";
    } catch (const tutti::Error& error) {
      EXPECT_EQ(error.code(), TUTTI_ERROR_MISMATCH);
      EXPECT_NE(std::string(error.what()).find("The batch is damaged."), std::string::npos) << error.what();
    }
  });
}

}  // namespace
