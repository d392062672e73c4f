// Ranks that share one GPU, as threads and as processes. TUTTI_TEST_RANKS gives their number.
#include <spawn.h>
#include <sys/wait.h>
#include <tutti/tutti_tracker.h>
#include <unistd.h>

#include "device_trial.h"

namespace tutti::test {
namespace {

ON_EVERY_BACKEND(GpuRanks);

int rank_count() {
  const char* given = getenv("TUTTI_TEST_RANKS");
  return given == nullptr ? 4 : std::stoi(given);
}

bool is_a_rank_process() { return getenv("TUTTI_TRACKER") != nullptr && getenv("RANK") != nullptr; }

// Runs the current test again in `size` processes, where it calls the body instead.
void run_as_processes(const std::string& backend, int size, const std::function<void(GpuRank&)>& body,
                      const std::vector<std::string>& environment = {}) {
  if (const char* own = is_a_rank_process() ? getenv("RANK") : nullptr) {
    ASSERT_OK(tutti_init(nullptr));
    tutti_group_t meeting = nullptr;
    ASSERT_OK(tutti_group_split(tutti_world(), 0, 0, &meeting));
    {
      GpuRank gpu({std::stoi(own), size, tutti_world(), [&] { tutti_barrier(meeting, nullptr); }}, backend);
      body(gpu);
    }
    ASSERT_OK(tutti_finalize());
    return;
  }
  tutti_tracker_config_t config = TUTTI_TRACKER_CONFIG_INIT;
  config.host = "127.0.0.1";
  tutti_tracker_t tracker = nullptr;
  const char* address = nullptr;
  ASSERT_OK(tutti_tracker_create(&config, &tracker));
  ASSERT_OK(tutti_tracker_address(tracker, &address));
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::vector<pid_t> children(static_cast<size_t>(size));
  for (int rank = 0; rank < size; ++rank) {
    std::vector<std::string> words{"env",
                                   std::string("TUTTI_TRACKER=") + address,
                                   "RANK=" + std::to_string(rank),
                                   "WORLD_SIZE=" + std::to_string(size),
                                   "TUTTI_SOCKET_IFNAME=lo",
                                   "TUTTI_TIMEOUT=120",
                                   "TUTTI_DEBUG=none",
                                   own_program(),
                                   "--gtest_brief=1",
                                   std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name()};
    words.insert(words.begin() + 1, environment.begin(), environment.end());
    std::vector<char*> arguments(words.size() + 1);
    for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
    ASSERT_EQ(posix_spawnp(&children[static_cast<size_t>(rank)], "env", nullptr, nullptr, arguments.data(), environ),
              0);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_OK(tutti_tracker_destroy(tracker));
}

void exercise_every_path(GpuRank& gpu) {
  for (const bool is_registered : {false, true}) {
    gpu.share_arena(is_registered);
    expect_right(gpu, every_kind(gpu, 3, is_registered));
    expect_right(gpu, every_kind(gpu, 10007, !is_registered));
  }
  gpu.forget_buffers();
  DeviceTrial trial(gpu, {.count = 100003, .type = TUTTI_INT32});
  void* graph = gpu.capture([&] { EXPECT_OK(trial.enqueue()); });
  for (uint64_t replay = 0; replay < 2; ++replay) {
    trial.fill(replay);
    gpu.driver.launch_graph(graph, gpu.native);
    EXPECT_EQ(trial.compare_with_reference(), "");
  }
}

TEST_P(GpuRanks, AsThreads) { run({.size = rank_count()}, exercise_every_path); }

TEST_P(GpuRanks, AsProcesses) { run_as_processes(GetParam(), rank_count(), exercise_every_path); }

// As Megatron demands. The group of the sends has had no set-up.
TEST_P(GpuRanks, AsProcessesWithOneHardwareQueue) {
  const auto body = [](GpuRank& gpu) {
    exercise_every_path(gpu);
    tutti_group_t group = nullptr;
    ASSERT_OK(tutti_group_split(gpu.world, 0, 0, &group));
    const int behind = (gpu.rank + gpu.size - 1) % gpu.size;
    int32_t* values = gpu.upload(std::vector(2, gpu.rank));
    const tutti_transfer_t ring[] = {{TUTTI_SEND, values, 1, TUTTI_INT32, (gpu.rank + 1) % gpu.size},
                                     {TUTTI_RECV, values + 1, 1, TUTTI_INT32, behind}};
    for (int call = 0; call < 2; ++call) ASSERT_OK(tutti_batch(ring, 2, group, gpu.stream));
    EXPECT_EQ(gpu.download(values + 1, 1)[0], behind);
  };
  for (const std::string setting : {"TUTTI_SHM=1", "TUTTI_SHM=0"}) {
    run_as_processes(GetParam(), std::min(rank_count(), 3), body,
                     {"CUDA_DEVICE_MAX_CONNECTIONS=1", "GPU_MAX_HW_QUEUES=1", setting});
    if (is_a_rank_process()) break;
  }
}

TEST_P(GpuRanks, AProcessThatDiesIsNamedAndLeavesTheGpuUsable) {
  run_as_processes(GetParam(), 3, [](GpuRank& gpu) {
    const int own[] = {gpu.rank};
    tutti_group_t alone = nullptr;
    ASSERT_OK(tutti_group_create("alone", own, 1, &alone));
    int32_t* values = gpu.upload(std::vector(50000, 7));
    if (gpu.rank == 1) _exit(0);
    const auto start = std::chrono::steady_clock::now();
    tutti_result_t result =
        tutti_all_reduce(values + 2, values + 2, 49998, TUTTI_INT32, TUTTI_SUM, gpu.world, gpu.stream);
    if (result == TUTTI_SUCCESS) result = tutti_stream_wait(gpu.stream);
    EXPECT_ERROR(result, TUTTI_ERROR_PEER, "rank 1");
    EXPECT_LT(std::chrono::steady_clock::now() - start, 20s) << "It was found by the timeout.";
    const int32_t zero = 0;
    gpu.driver.upload(gpu.native, values + 1, &zero, sizeof zero);
    ASSERT_OK(tutti_broadcast(values, values + 1, 1, TUTTI_INT32, 0, alone, gpu.stream));
    EXPECT_EQ(gpu.download(values + 1, 1)[0], 7);
  });
}

}  // namespace
}  // namespace tutti::test
