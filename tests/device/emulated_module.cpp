// The device module, the test driver and the probe of the backend "emulated".
#include <pthread.h>

#include <cstring>
#include <string_view>

#include "device/backoff.h"
#include "emulated_kernel.h"
#include "emulated_memory.h"
#include "emulated_stream.h"

namespace tutti::emulated {
namespace {

using device::Allocation;
using device::Gpu;
using device::Share;
using kernels::gpu::Kernel;
using test::Condition;
using GraphHandle = std::shared_ptr<Stream::Graph>;

thread_local int current_gpu = 0;
std::atomic<int> allocation_count{0};

// A real runtime can block on a kernel that waits for one of these threads, so a call from there is a deadlock.
int ordinal_of(const Gpu& gpu) {
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof name);
  if (std::string_view(name) == "tutti-gpu" || std::string_view(name) == "tutti-control")
    fault("a thread that kernels wait for called the runtime");
  return gpu.ordinal;
}

Stream& stream_of(void* handle) { return *static_cast<Stream*>(handle); }

Stream& stream_of(const Gpu& gpu, void* handle) {
  if (handle == nullptr) fault("there is no default stream");
  if (stream_of(handle).gpu != ordinal_of(gpu)) fault("another GPU's stream");
  return stream_of(handle);
}

template <typename T>
const char* answer(T* out, T value) {
  *out = value;
  return nullptr;
}

const char* open(Gpu* out) {
  const bool is_complete = current_gpu != test::gpu_like_old_hip;
  return answer(out, {current_gpu, multiprocessors, {static_cast<uint8_t>(current_gpu)}, is_complete, is_complete});
}

const char* select(int ordinal) {
  return ordinal >= 0 && ordinal < test::emulated_gpus ? answer(&current_gpu, ordinal) : "there is no such device";
}

const char* transfer(const Gpu& gpu, void* to, const void* from, size_t bytes) {
  const auto words = [&](const void* address) {
    const bool is_host = locate(address).kind == Allocation::Kind::foreign;
    return static_cast<uint64_t*>(is_host ? const_cast<void*>(address) : translate(ordinal_of(gpu), address, bytes));
  };
  // Word by word, since hosts signal each other with it.
  for (size_t i = 0; i < bytes / sizeof(uint64_t); ++i)
    kernels::gpu::write_word(words(to)[i], kernels::gpu::read_word(words(from)[i]));
  return bytes % sizeof(uint64_t) == 0 ? nullptr : "only whole words are transferred";
}

const char* launch(const Gpu& gpu, void* handle, Kernel kernel, uint32_t blocks, const void* argument) {
  Stream& stream = stream_of(gpu, handle);
  if (const char* problem = stream.problem_if(Condition::refuses_launches)) return problem;
  ++stream.launches[static_cast<size_t>(kernel)];
  stream.add([run = prepare_kernel(gpu.ordinal, kernel, blocks, argument)](Stream&) { run(); });
  return nullptr;
}

const char* wait_for_count(const Gpu& gpu, void* handle, const uint32_t* word, uint32_t count) {
  if (!gpu.has_stream_waits) fault("this GPU's streams cannot wait");
  stream_of(gpu, handle)
      .add([count, gate = static_cast<uint32_t*>(translate(gpu.ordinal, word, sizeof *word))](Stream& runner) {
        for (device::Backoff backoff; static_cast<int32_t>(std::atomic_ref(*gate).load() - count) < 0; backoff.pause())
          runner.is_at_a_gate = true;
        runner.is_at_a_gate = false;
      });
  return nullptr;
}

const char* on_graph_end(const Gpu& gpu, void* handle, void (*ended)(void*), void* user) {
  if (!gpu.has_graph_hooks) fault("this GPU's graphs have no hooks");
  stream_of(gpu, handle).add_hook({user, ended});
  return nullptr;
}

const char* is_idle(const Gpu& gpu, void* handle, bool* out) {
  *out = stream_of(gpu, handle).is_idle();
  return stream_of(handle).problem_if(Condition::faulted);
}

const char* synchronize(const Gpu& gpu, void* handle) {
  stream_of(gpu, handle).synchronize();
  return stream_of(handle).problem_if(Condition::faulted);
}

void upload(void* handle, void* to, const void* from, size_t bytes) {
  stream_of(handle).synchronize();
  if (bytes != 0) std::memcpy(translate(any_gpu, to, bytes), from, bytes);
}

void download(void* handle, void* to, const void* from, size_t bytes) {
  stream_of(handle).synchronize();
  if (bytes != 0) std::memcpy(to, translate(any_gpu, from, bytes), bytes);
}

// A replay keeps its graph alive.
void launch_graph(void* graph, void* handle) {
  stream_of(handle).add([replayed = *static_cast<GraphHandle*>(graph)](Stream& runner) {
    for (const Stream::Work& work : replayed->work) work(runner);
  });
}

}  // namespace

extern "C" TUTTI_API const device::ModuleTable tutti_device_module{
    .version = device::module_version,
    .open = open,
    .select = select,
    .load_kernels = [](const Gpu&) -> const char* { return nullptr; },
    .allocate =
        [](const Gpu& gpu, size_t bytes, bool, void** out) {
          ++allocation_count;
          return answer(out, allocate(ordinal_of(gpu), bytes));
        },
    .release = [](const Gpu&, void* memory) { release(memory); },
    .pin = [](const Gpu&, void* host, size_t bytes, void** out) { return answer(out, map_host(host, bytes)); },
    .clear = [](const Gpu& gpu, void* memory, size_t bytes) -> const char* {
      std::memset(translate(ordinal_of(gpu), memory, bytes), 0, bytes);
      return nullptr;
    },
    .transfer = transfer,
    .locate = [](const Gpu&, const void* address) { return locate(address); },
    .share = [](const Gpu&, const Allocation& allocation, Share* out) { return answer(out, share(allocation)); },
    .attach = [](const Gpu& gpu, const Share& shared, void** out) -> const char* {
      return (*out = attach(ordinal_of(gpu), shared)) != nullptr ? nullptr : "the GPUs have no link";
    },
    .detach = [](const Gpu&, const Share&, void* view) { release(view); },
    .export_dmabuf = [](const Gpu&, const Allocation&, int*, uint64_t*) { return "there is no dma-buf"; },
    .launch = launch,
    .wait_for_count = wait_for_count,
    .is_capturing = [](const Gpu& gpu, void* handle,
                       bool* out) { return answer(out, stream_of(gpu, handle).is_capturing()); },
    .on_graph_end = on_graph_end,
    .is_idle = is_idle,
    .synchronize = synchronize,
};

extern "C" TUTTI_API const test::TestDriver tutti_test_driver{
    .why_unusable = []() -> const char* { return nullptr; },
    .allocate = [](size_t bytes) { return allocate(current_gpu, bytes); },
    .release = release,
    .create_stream = []() -> void* { return new Stream(current_gpu); },
    .destroy_stream = [](void* handle) { delete &stream_of(handle); },
    .upload = upload,
    .download = download,
    .begin_capture = [](void* handle) { stream_of(handle).begin_capture(); },
    .end_capture = [](void* handle) -> void* { return new GraphHandle(stream_of(handle).end_capture()); },
    .launch_graph = launch_graph,
    .destroy_graph = [](void* graph) { delete static_cast<GraphHandle*>(graph); },
    .set_condition = [](void* handle, Condition condition) { stream_of(handle).set_condition(condition); },
};

extern "C" TUTTI_API const test::EmulatedProbe tutti_test_probe{
    .use_of = use_of,
    .translate = [](const void* address, size_t bytes) { return translate(any_gpu, address, bytes); },
    .allocations = [] { return allocation_count.load(); },
    .launches = [](void* handle,
                   Kernel kernel) { return stream_of(handle).launches[static_cast<size_t>(kernel)].load(); },
    .waits_without_a_kernel = [](void* handle) { return stream_of(handle).is_at_a_gate.load(); },
};

}  // namespace tutti::emulated
