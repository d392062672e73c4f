// Runs a test on ranks that are threads, each with a stream and some memory on the backend's one GPU.
#pragma once

#include <string>

#include "device_traffic.h"
#include "emulated_probe.h"
#include "kernels/reference.h"
#include "runtime/job.h"
#include "switch_probe.h"
#include "test_driver.h"

namespace tutti::test {

// Null where the backend's driver was not built.
const TestDriver* find_driver(const std::string& backend);
const EmulatedProbe& probe();
SwitchProbe& switch_probe();
DeviceTraffic& traffic();
std::string own_program();

// Whether the condition holds within a time that only a fault could exceed.
bool eventually(const std::function<bool()>& holds);

// The names of this process's threads.
std::vector<std::string> thread_names();

// Allocating and freeing can wait for other ranks' kernels, so all ranks construct together, and destroy together.
class GpuRank : public Rank {
 public:
  GpuRank(const Rank& own, const std::string& backend);
  ~GpuRank();
  GpuRank(const GpuRank&) = delete;
  GpuRank& operator=(const GpuRank&) = delete;

  const std::string& backend() const { return backend_; }

  // The result lasts until forget_buffers().
  uint8_t* allocate(size_t bytes);
  void forget_buffers() { used_bytes_ = 0; }

  // Registers the memory that allocate() hands out, or ends that. It is virtual where the GPU has such memory.
  void share_arena(bool shares);

  template <typename T>
  T* upload(const std::vector<T>& values) {
    uint8_t* buffer = allocate(values.size() * sizeof(T));
    driver.upload(native, buffer, values.data(), values.size() * sizeof(T));
    return reinterpret_cast<T*>(buffer);
  }
  template <typename T>
  std::vector<T> download(const T* buffer, size_t count) const {
    std::vector<T> values(count);
    driver.download(native, values.data(), buffer, count * sizeof(T));
    return values;
  }

  // A graph of what `calls` puts on the stream. It lasts as long as the rank. All ranks capture together.
  void* capture(const std::function<void()>& calls);
  void destroy_graphs();

  const TestDriver& driver;
  void* const native;
  void* const other_native;
  tutti_stream_t stream = nullptr;  // Wraps `native`. Set it to null after destroying it.

 private:
  std::string backend_;
  uint8_t* arena_;
  bool is_arena_shared_ = false;
  size_t used_bytes_ = 0;
  std::vector<void*> graphs_;
};

void run_on(const std::string& backend, const Job& job, const std::function<void(GpuRank&)>& body);
// `gpus` has each rank's emulated GPU. Empty: all on the first.
void run_emulated(const Job& job, const std::vector<int>& gpus, const std::function<void(GpuRank&)>& body);

// Its parameter is the backend. It skips where that has no GPU.
class OnEveryBackend : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  static void run(const Job& job, const std::function<void(GpuRank&)>& body) { run_on(GetParam(), job, body); }
};

#define ON_EVERY_BACKEND(suite)                                                 \
  using suite = OnEveryBackend;                                                 \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("emulated", "cuda", "hip"), \
                           [](const auto& backend) { return backend.param; })

}  // namespace tutti::test
