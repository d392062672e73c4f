#include "scale/large_job.h"

#include <tutti/tutti.h>

#include <barrier>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tutti::test {
namespace {

// These return the failure, or nothing.
std::string failure_of(tutti_result_t result) { return result == TUTTI_SUCCESS ? "" : tutti_last_error(); }

std::string check_sum(tutti_group_t group, int64_t own, int64_t expected) {
  int64_t sum = 0;
  if (tutti_all_reduce(&own, &sum, 1, TUTTI_INT64, TUTTI_SUM, group, nullptr) != TUTTI_SUCCESS)
    return tutti_last_error();
  return sum == expected ? "" : "The sum is " + std::to_string(sum) + ", not " + std::to_string(expected) + ".";
}

std::string check_sums(int rank, int size, tutti_group_t half) {
  const int64_t members = (size + 1 - rank % 2) / 2;
  const std::string failure = check_sum(tutti_world(), rank, int64_t{size} * (size - 1) / 2);
  return failure.empty() ? check_sum(half, rank, members * (members - 1 + rank % 2)) : failure;
}

}  // namespace

LargeJob run_large_job(int size) {
  using Clock = std::chrono::steady_clock;
  LargeJob job;
  std::mutex mutex;
  std::barrier meeting(size);
  Usage before;

  const auto run_rank = [&](int rank) {
    // All ranks do the work, or none does. Rank 0 takes the time, and the usage while the others wait.
    const auto stage = [&](double& seconds, Usage& usage, const std::function<std::string()>& work) {
      const bool has_failed = !job.failure.empty();
      meeting.arrive_and_wait();
      const auto start = Clock::now();
      if (const std::string failure = has_failed ? "" : work(); !failure.empty()) {
        const std::lock_guard lock(mutex);
        if (job.failure.empty()) job.failure = failure;
      }
      meeting.arrive_and_wait();
      if (rank == 0) {
        seconds = std::chrono::duration<double>(Clock::now() - start).count();
        usage = Usage::now() - before;
      }
      meeting.arrive_and_wait();
    };
    // The threads' own stacks are not counted.
    meeting.arrive_and_wait();
    if (rank == 0) before = Usage::now();
    const char* settings[] = {"TUTTI_TIMEOUT=120", nullptr};
    const tutti_config_t config{sizeof config, TUTTI_BOOTSTRAP_THREADS, "large job", rank, size, settings};
    tutti_group_t half = nullptr;
    stage(job.init_seconds, job.after_init, [&] { return failure_of(tutti_init(&config)); });
    stage(job.split_seconds, job.at_end,
          [&] { return failure_of(tutti_group_split(tutti_world(), rank % 2, rank, &half)); });
    stage(job.all_reduce_seconds, job.at_end, [&] { return check_sums(rank, size, half); });
    if (tutti_world() != nullptr) tutti_finalize();
  };
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank) threads.emplace_back(run_rank, rank);
  threads.clear();
  return job;
}

}  // namespace tutti::test
