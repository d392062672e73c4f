#include "gpu_job.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <thread>

namespace tutti::test {
namespace {

constexpr size_t arena_bytes = size_t{96} << 20;

// Beside the program, so that the folder can be moved.
std::string driver_folder() { return std::filesystem::path(own_program()).parent_path() / "../lib/tutti-test"; }

void* find_table(const std::string& name, const char* symbol) {
  void* library = dlopen((driver_folder() + "/libtutti-" + name + ".so").c_str(), RTLD_NOW);
  return library == nullptr ? nullptr : dlsym(library, symbol);
}

[[maybe_unused]] const bool environment_is_set = [] {
  // The ranks' kernels wait for each other, so their streams must not share a hardware queue.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  setenv("GPU_MAX_HW_QUEUES", "16", 0);
  // With the emulated device, before there are threads: ThreadSanitizer does not see the loader's lock.
  find_table("net-switch", "tutti_net_v1");
  find_table("net-device", "tutti_net_v1");
  return setenv("TUTTI_PLUGIN_PATH", driver_folder().c_str(), 1) == 0;
}();

}  // namespace

std::string own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

const TestDriver* find_driver(const std::string& backend) {
  return static_cast<const TestDriver*>(
      find_table(backend == "emulated" ? "device-emulated" : "test-driver-" + backend, "tutti_test_driver"));
}

const EmulatedProbe& probe() {
  return *static_cast<const EmulatedProbe*>(find_table("device-emulated", "tutti_test_probe"));
}

SwitchProbe& switch_probe() { return *static_cast<SwitchProbe*>(find_table("net-switch", "tutti_test_switch")); }

DeviceTraffic& traffic() { return *static_cast<DeviceTraffic*>(find_table("net-device", "tutti_test_traffic")); }

std::vector<std::string> thread_names() {
  std::vector<std::string> names;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
    std::getline(std::ifstream(task.path() / "comm"), names.emplace_back());
  return names;
}

bool eventually(const std::function<bool()>& holds) {
  for (int look = 0; look < 30000 && !holds(); ++look) std::this_thread::sleep_for(1ms);
  return holds();
}

GpuRank::GpuRank(const Rank& own, const std::string& backend)
    : Rank(own),
      driver(*find_driver(backend)),
      native(driver.create_stream()),
      other_native(driver.create_stream()),
      backend_(backend),
      arena_(static_cast<uint8_t*>(driver.allocate_virtual(arena_bytes))) {
  if (arena_ == nullptr) arena_ = static_cast<uint8_t*>(driver.allocate(arena_bytes));
  EXPECT_OK(tutti_stream_wrap(backend.c_str(), native, &stream));
  meet();
  // Tests rely on calls that return before the other ranks have made theirs.
  EXPECT_OK(tutti_group_prepare(world, stream));
  meet();
}

GpuRank::~GpuRank() {
  if (stream != nullptr) {
    EXPECT_OK(tutti_stream_wait(stream));
  }
  meet();
  destroy_graphs();
  share_arena(false);
  if (stream != nullptr) {
    EXPECT_OK(tutti_stream_destroy(stream));
  }
  driver.destroy_stream(native);
  driver.destroy_stream(other_native);
  driver.release(arena_);
}

void GpuRank::share_arena(bool shares) {
  if (std::exchange(is_arena_shared_, shares) == shares) return;
  EXPECT_OK(shares ? tutti_device_register(backend_.c_str(), arena_, arena_bytes) : tutti_mem_deregister(arena_));
}

void GpuRank::destroy_graphs() {
  for (void* graph : std::exchange(graphs_, {})) driver.destroy_graph(graph);
}

uint8_t* GpuRank::allocate(size_t bytes) {
  uint8_t* buffer = arena_ + used_bytes_;
  used_bytes_ += (bytes + 255) / 256 * 256;
  if (used_bytes_ > arena_bytes) throw std::length_error("the test needs a larger arena");
  return buffer;
}

void* GpuRank::capture(const std::function<void()>& calls) {
  meet();
  driver.begin_capture(native);
  calls();
  graphs_.push_back(driver.end_capture(native));
  meet();
  return graphs_.back();
}

void run_on(const std::string& backend, const Job& job, const std::function<void(GpuRank&)>& body) {
  run(job, [&](const Rank& own) {
    GpuRank gpu(own, backend);
    if (gpu.stream != nullptr) body(gpu);
  });
}

void run_emulated(const Job& job, const std::vector<int>& gpus, const std::function<void(GpuRank&)>& body) {
  run(job, [&](const Rank& own) {
    ASSERT_OK(tutti_device_set("emulated", gpus.empty() ? 0 : gpus[static_cast<size_t>(own.rank)]));
    GpuRank gpu(own, "emulated");
    if (gpu.stream != nullptr) body(gpu);
  });
}

void OnEveryBackend::SetUp() {
  const TestDriver* driver = find_driver(GetParam());
  ASSERT_TRUE(driver != nullptr || GetParam() != "emulated") << "The emulated device does not load.";
  if (driver == nullptr) GTEST_SKIP() << "The " << GetParam() << " module was not built, or its runtime is missing.";
  if (const char* reason = driver->why_unusable()) GTEST_SKIP() << "No " << GetParam() << " GPU: " << reason;
}

}  // namespace tutti::test
