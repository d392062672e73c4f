// The device module and test driver of the backend "emulated". Each of its streams is a thread.
#include <pthread.h>

#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "device/module_table.h"
#include "emulated_kernel.h"
#include "emulated_memory.h"
#include "test_driver.h"

namespace tutti::emulated {
namespace {

using device::Gpu;
using kernels::gpu::Launch;
using test::Condition;
using Graph = std::vector<Launch>;

class Stream {
 public:
  ~Stream() {
    synchronize();
    update([&] { is_closing_ = true; });
  }

  void launch(Launch kernel) {
    update([&] { capture_ ? capture_->push_back(kernel) : queue_.push_back(kernel); });
  }
  void synchronize() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return queue_.empty(); });
  }
  bool is_idle() {
    const std::lock_guard lock(mutex_);
    return queue_.empty();
  }

  void begin_capture() {
    update([&] { capture_.emplace(); });
  }
  Graph end_capture() {
    const std::lock_guard lock(mutex_);
    return std::exchange(capture_, std::nullopt).value_or(Graph());
  }
  bool is_capturing() {
    const std::lock_guard lock(mutex_);
    return capture_.has_value();
  }

  void set_condition(Condition condition) {
    update([&] { condition_ = condition; });
  }
  const char* problem_if(Condition condition) {
    const std::lock_guard lock(mutex_);
    return condition_ == condition ? "an injected fault" : nullptr;
  }

 private:
  template <typename Change>
  void update(Change change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  void work() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return is_closing_ || (!queue_.empty() && condition_ != Condition::stalled); });
      if (is_closing_) return;
      if (const Launch kernel = queue_.front(); condition_ != Condition::faulted) {
        lock.unlock();
        run_kernel(kernel);
        lock.lock();
      }
      queue_.pop_front();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Launch> queue_;  // The first is running.
  std::optional<Graph> capture_;
  Condition condition_ = Condition::healthy;
  bool is_closing_ = false;
  std::jthread thread_{[this] { work(); }};
};

// A real runtime can block on a kernel that waits for the progress thread, so a call from there is a deadlock.
Stream& stream_of(void* handle) {
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof name);
  if (std::string_view(name) == "tutti-gpu") {
    std::fputs("Emulated device: the progress thread called the runtime\n", stderr);
    std::abort();
  }
  return *static_cast<Stream*>(handle);
}

template <typename T>
const char* answer(T* out, T value) {
  *out = value;
  return nullptr;
}

const char* launch(Gpu /*gpu*/, void* handle, Launch kernel) {
  if (const char* problem = stream_of(handle).problem_if(Condition::refuses_launches)) return problem;
  stream_of(handle).launch(kernel);
  return nullptr;
}

const char* is_idle(Gpu /*gpu*/, void* handle, bool* out) {
  *out = stream_of(handle).is_idle();
  return stream_of(handle).problem_if(Condition::faulted);
}

const char* synchronize(Gpu /*gpu*/, void* handle) {
  stream_of(handle).synchronize();
  return stream_of(handle).problem_if(Condition::faulted);
}

void upload(void* handle, void* to, const void* from, size_t bytes) {
  stream_of(handle).synchronize();
  std::memcpy(translate(to, bytes), from, bytes);
}

void download(void* handle, void* to, const void* from, size_t bytes) {
  stream_of(handle).synchronize();
  std::memcpy(to, translate(from, bytes), bytes);
}

void launch_graph(void* graph, void* handle) {
  for (const Launch& kernel : *static_cast<Graph*>(graph)) stream_of(handle).launch(kernel);
}

}  // namespace

extern "C" TUTTI_API const device::ModuleTable tutti_device_module{
    .version = device::module_version,
    .open =
        [](Gpu* out) {
          return answer(out, Gpu{0, blocks});
        },
    .load_kernel = [](Gpu) -> const char* { return nullptr; },
    .allocate = [](Gpu, size_t bytes, void** out) { return answer(out, allocate(bytes)); },
    .release = [](Gpu, void* memory) { release(memory); },
    .pin = [](Gpu, void* host, size_t bytes, void** out) { return answer(out, map_host(host, bytes)); },
    .unpin = [](Gpu, void* host) { unmap_host(host); },
    .can_reach = [](Gpu, const void* address) { return is_mapped(address); },
    .launch = launch,
    .is_capturing = [](Gpu, void* handle, bool* out) { return answer(out, stream_of(handle).is_capturing()); },
    .is_idle = is_idle,
    .synchronize = synchronize,
};

extern "C" TUTTI_API const test::TestDriver tutti_test_driver{
    .why_unusable = []() -> const char* { return nullptr; },
    .allocate = allocate,
    .release = release,
    .create_stream = []() -> void* { return new Stream; },
    .destroy_stream = [](void* handle) { delete &stream_of(handle); },
    .upload = upload,
    .download = download,
    .begin_capture = [](void* handle) { stream_of(handle).begin_capture(); },
    .end_capture = [](void* handle) -> void* { return new Graph(stream_of(handle).end_capture()); },
    .launch_graph = launch_graph,
    .destroy_graph = [](void* graph) { delete static_cast<Graph*>(graph); },
    .set_condition = [](void* handle, Condition condition) { stream_of(handle).set_condition(condition); },
};

}  // namespace tutti::emulated
