// Who waits for whom on the emulated device.
#include <deque>

#include "emulated_kernel.h"
#include "emulated_queues.h"
#include "emulator_test.h"

namespace tutti::test {
namespace {

using namespace kernels::gpu;

// A kernel that waits until it is let go: a replay in a group that has failed.
class Spinner {
 public:
  Spinner(const device::Gpu& gpu, void* stream, uint32_t blocks = 1, device::Order* order = nullptr) {
    // Pinned for good.
    static auto* const all = new std::deque<Memory>;
    memory_ = &all->emplace_back();
    memory_->status.is_closed = 1;
    void *status = nullptr, *ledger = nullptr;
    table.pin(gpu, &memory_->status, sizeof(StatusPage), &status);
    table.pin(gpu, &memory_->ledger, sizeof(Ledger), &ledger);
    const PlanCall call{.group = {static_cast<StatusPage*>(status), static_cast<Ledger*>(ledger), 0, 1}};
    table.launch(gpu, stream, blocks, {.kernel = Kernel::plan, .plan = call}, order);
  }
  ~Spinner() { let_go(); }
  Spinner(const Spinner&) = delete;
  Spinner& operator=(const Spinner&) = delete;

  void let_go() const { write_word(memory_->status.is_aborted, 1); }
  void await_start(uint32_t block = 0) const {
    while (read_word(memory_->ledger.blocks[block]) == 0) std::this_thread::yield();
  }

 private:
  struct Memory {
    StatusPage status;
    Ledger ledger;
  };
  Memory* memory_;
};

class EmulatedQueues : public EmulatorTest {
 protected:
  void TearDown() override {
    for (void* stream : streams_) driver.destroy_stream(stream);
  }

  void* stream(void* (*create)() = driver.create_stream) { return streams_.emplace_back(create()); }
  void launch_nothing(void* on, device::Order* order = nullptr) const { table.launch(gpu, on, 1, {}, order); }
  void run_nothing(void* on, device::Order* order = nullptr) const {
    launch_nothing(on, order);
    table.synchronize(gpu, on);
  }
  template <class Calls>
  static void* capture(void* on, Calls calls) {
    driver.begin_capture(on);
    calls();
    return driver.end_capture(on);
  }
  void replay(void* graph, void* on) const {
    driver.launch_graph(graph, on);
    table.synchronize(gpu, on);
  }

  template <class Call>
  static void expect_to_wait_for(const Spinner& spinner, Call call) {
    const auto done = std::async(std::launch::async, call);
    EXPECT_EQ(done.wait_for(a_while), std::future_status::timeout);
    spinner.let_go();
  }

  void expect_queue_count(size_t count) {
    void* word = nullptr;
    table.allocate(gpu, sizeof(uint64_t), false, &word);
    std::deque<Spinner> spinners;
    for (size_t i = 0; i < count; ++i) spinners.emplace_back(gpu, stream());
    // A kernel that runs holds up nothing.
    table.clear(gpu, word, sizeof(uint64_t));
    for (size_t i = 1; i < count; ++i) launch_nothing(streams_[i]);
    table.clear(gpu, word, sizeof(uint64_t));

    launch_nothing(streams_[0]);
    const uint64_t value = 1;
    const std::future<void> calls[] = {
        std::async(std::launch::async, [&] { table.clear(gpu, word, sizeof value); }),
        std::async(std::launch::async, [&] { table.transfer(gpu, word, &value, 0); }),
        std::async(std::launch::async, [&, further = stream()] { run_nothing(further); })};
    for (const auto& call : calls) EXPECT_EQ(call.wait_for(a_while), std::future_status::timeout);
    spinners.clear();
    for (const auto& call : calls) call.wait();
    table.release(gpu, word);
  }

  // The count is read once, so each needs a process of its own.
  [[noreturn]] void check_queues_and_exit(const char* setting, size_t count) {
    setting != nullptr ? setenv("CUDA_DEVICE_MAX_CONNECTIONS", setting, 1) : unsetenv("CUDA_DEVICE_MAX_CONNECTIONS");
    expect_queue_count(count);
    _exit(HasFailure() ? 1 : 0);
  }

  device::Gpu gpu = open_gpu(0);

 private:
  std::vector<void*> streams_;
};

[[maybe_unused]] const int has_enough_queues = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "8", 1);

TEST_F(EmulatedQueues, WorkThatWaitsHoldsUpItsHardwareQueue) {
  EXPECT_EXIT(check_queues_and_exit(nullptr, 8), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(check_queues_and_exit("1", 1), testing::ExitedWithCode(0), "");
}

TEST_F(EmulatedQueues, ALaunchWaitsWhileItsQueueIsFull) {
  void* own = stream();
  const Spinner spinner(gpu, own);
  for (size_t i = 0; i < emulated::launch_queue_depth; ++i) launch_nothing(own);
  expect_to_wait_for(spinner, [&] { launch_nothing(own); });
}

TEST_F(EmulatedQueues, TheDefaultStreamAndBlockingStreamsWaitForEachOther) {
  void* blocking = stream(driver.create_blocking_stream);
  const Spinner on_default(gpu, nullptr);
  run_nothing(stream());
  expect_to_wait_for(on_default, [&] { run_nothing(blocking); });

  const Spinner on_non_blocking(gpu, stream()), on_blocking(gpu, blocking);
  run_nothing(stream(driver.create_blocking_stream));
  expect_to_wait_for(on_blocking, [&] { run_nothing(nullptr); });
}

TEST_F(EmulatedQueues, ABlockWaitsForAFreeMultiprocessor) {
  const Spinner most(gpu, stream(), emulated::multiprocessors - 1);
  for (uint32_t block = 0; block + 1 < emulated::multiprocessors; ++block) most.await_start(block);
  run_nothing(stream());
  const Spinner last(gpu, stream());
  last.await_start();
  expect_to_wait_for(last, [&, further = stream()] { run_nothing(further); });
}

TEST_F(EmulatedQueues, AnOrderHoldsAcrossStreamsAndReplays) {
  device::Order* order = nullptr;
  table.create_order(gpu, &order);
  void *first = stream(), *second = stream();
  void* graph = capture(second, [&] { launch_nothing(second, order); });
  expect_to_wait_for(Spinner(gpu, first, 1, order), [&] { run_nothing(second, order); });
  expect_to_wait_for(Spinner(gpu, first, 1, order), [&] { replay(graph, second); });
  driver.destroy_graph(graph);
  table.destroy_order(gpu, order);
}

TEST_F(EmulatedQueues, AnOldGpuLeavesReplaysOutOfAnOrder) {
  gpu = open_gpu(gpu_like_old_hip);
  device::Order* order = nullptr;
  table.create_order(gpu, &order);
  void *first = stream(), *second = stream();
  void* graph = capture(second, [&] { launch_nothing(second, order); });
  const Spinner spinner(gpu, first, 1, order);
  replay(graph, second);
  expect_to_wait_for(spinner, [&] { run_nothing(second, order); });
  driver.destroy_graph(graph);
  table.destroy_order(gpu, order);
}

TEST_F(EmulatedQueues, LaunchesOfOneGraphFollowEachOther) {
  void *first = stream(), *second = stream();
  void* graph = capture(first, [&] { launch_nothing(first); });
  const Spinner spinner(gpu, first);
  driver.launch_graph(graph, first);
  expect_to_wait_for(spinner, [&] { replay(graph, second); });
  driver.destroy_graph(graph);
}

struct Attached {
  explicit Attached(const device::Gpu& gpu) {
    int descriptor = -1;
    table.allocate(gpu, 8, false, &memory);
    table.share(gpu, table.locate(gpu, memory), &share, &descriptor);
    table.attach(gpu, share, descriptor, &view);
    if (descriptor >= 0) close(descriptor);
  }

  void* memory = nullptr;
  void* view = nullptr;
  device::Share share{};
};

TEST_F(EmulatedQueues, OnlyMemoryThatIsNotVirtualWaitsForKernels) {
  const Spinner spinner(gpu, stream());
  const Attached mapped(gpu);
  table.detach(gpu, mapped.share, mapped.view);
  table.release(gpu, mapped.memory);
  driver.release(driver.allocate_virtual(8));
  expect_to_wait_for(spinner, [memory = driver.allocate(8)] { driver.release(memory); });

  gpu = open_gpu(gpu_like_old_hip);
  const Attached old(gpu);
  expect_to_wait_for(Spinner(gpu, stream()), [&] { table.detach(gpu, old.share, old.view); });
  expect_to_wait_for(Spinner(gpu, stream()), [&] { table.release(gpu, old.memory); });
}

TEST_F(EmulatedQueues, AThreadThatKernelsWaitForMustNotCall) {
  const auto call_as = [&](const char* name) {
    pthread_setname_np(pthread_self(), name);
    table.locate(gpu, &gpu);
  };
  EXPECT_DEATH(call_as("tutti-proxy"), "called the runtime");
  EXPECT_DEATH(call_as("tutti-control"), "called the runtime");
}

}  // namespace
}  // namespace tutti::test
