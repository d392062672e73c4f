#include "gpu_job.h"

#include <dlfcn.h>

#include <cstdlib>
#include <stdexcept>

namespace tutti::test {
namespace {

constexpr size_t arena_bytes = size_t{96} << 20;

[[maybe_unused]] const bool environment_is_set = [] {
  // The ranks' kernels wait for each other, so their streams must not share a hardware queue.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  setenv("GPU_MAX_HW_QUEUES", "16", 0);
  return setenv("TUTTI_PLUGIN_PATH", DRIVER_FOLDER, 1) == 0;
}();

}  // namespace

const TestDriver* find_driver(const std::string& backend) {
  const std::string name = backend == "emulated" ? "device-emulated" : "test-driver-" + backend;
  void* library = dlopen((DRIVER_FOLDER "/libtutti-" + name + ".so").c_str(), RTLD_NOW);
  return library == nullptr ? nullptr : static_cast<const TestDriver*>(dlsym(library, "tutti_test_driver"));
}

GpuRank::GpuRank(const Rank& own, const std::string& backend)
    : Rank(own),
      driver(*find_driver(backend)),
      native(driver.create_stream()),
      other_native(driver.create_stream()),
      arena_(static_cast<uint8_t*>(driver.allocate(arena_bytes))) {
  EXPECT_OK(tutti_stream_wrap(backend.c_str(), native, &stream));
  meet();
}

GpuRank::~GpuRank() {
  if (stream != nullptr) {
    EXPECT_OK(tutti_stream_wait(stream));
  }
  meet();
  for (void* graph : graphs_) driver.destroy_graph(graph);
  if (stream != nullptr) {
    EXPECT_OK(tutti_stream_destroy(stream));
  }
  driver.destroy_stream(native);
  driver.destroy_stream(other_native);
  driver.release(arena_);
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

void OnEveryBackend::SetUp() {
  const TestDriver* driver = find_driver(GetParam());
  ASSERT_TRUE(driver != nullptr || GetParam() != "emulated") << "The emulated device does not load.";
  if (driver == nullptr) GTEST_SKIP() << "The " << GetParam() << " module was not built, or its runtime is missing.";
  if (const char* reason = driver->why_unusable()) GTEST_SKIP() << "No " << GetParam() << " GPU: " << reason;
}

}  // namespace tutti::test
