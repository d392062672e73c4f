// The device module, the test driver and the probe of the backend "emulated".
#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "emulated_kernel.h"
#include "emulated_memory.h"
#include "emulated_stream.h"

namespace tutti::emulated {
namespace {

using device::Allocation;
using device::Gpu;
using device::Order;
using device::Share;
using kernels::gpu::Argument;
using kernels::gpu::Kernel;
using test::Condition;
using GraphHandle = std::shared_ptr<Stream::Graph>;

thread_local int current_gpu = 0;
std::atomic<size_t> bytes_ever_allocated{0};
std::atomic<size_t> allocated_bytes{0};

// A real runtime can block on a kernel that waits for one of these threads, so a call from there is a deadlock.
void check_thread() {
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof name);
  if (std::string_view(name) == "tutti-proxy" || std::string_view(name) == "tutti-control")
    fault("a thread that kernels wait for called the runtime");
}

int ordinal_of(const Gpu& gpu) {
  check_thread();
  return gpu.ordinal;
}

Stream& default_stream(int gpu) {
  static std::once_flag made[test::emulated_gpus];
  // Never freed, as a real one is not.
  static Stream* streams[test::emulated_gpus];
  std::call_once(made[gpu], [&] { streams[gpu] = new Stream(gpu, StreamKind::default_stream); });
  return *streams[gpu];
}

Stream& stream_of(void* handle) {
  return handle == nullptr ? default_stream(current_gpu) : *static_cast<Stream*>(handle);
}

Stream& stream_of(const Gpu& gpu, void* handle) {
  if (handle == nullptr) return default_stream(ordinal_of(gpu));
  if (stream_of(handle).gpu != ordinal_of(gpu)) fault("another GPU's stream");
  return stream_of(handle);
}

// Before memory is freed or unmapped.
void await_kernels_unless_virtual(const void* memory) {
  check_thread();
  if (const Allocation allocation = locate(memory); !allocation.is_virtual)
    GpuQueues::of(allocation.ordinal).await_all_work();
}

template <typename T>
const char* answer(T* out, T value) {
  *out = value;
  return nullptr;
}

const char* open(Gpu* out) {
  check_thread();
  const bool is_complete = current_gpu != test::gpu_like_old_hip;
  *out = {current_gpu, multiprocessors, {static_cast<uint8_t>(current_gpu)}, {}, is_complete, is_complete, is_complete};
  std::snprintf(out->pci_address.data(), out->pci_address.size(), "0000:%02x:00.0", test::first_pci_bus + current_gpu);
  return nullptr;
}

const char* select(int ordinal) {
  check_thread();
  return ordinal >= 0 && ordinal < test::emulated_gpus ? answer(&current_gpu, ordinal) : "there is no such device";
}

const char* allocate_for_tutti(const Gpu& gpu, size_t bytes, bool, void** out) {
  bytes_ever_allocated += bytes;
  allocated_bytes += bytes;
  *out = allocate(ordinal_of(gpu), bytes, gpu.has_virtual_memory ? Sharing::by_descriptor : Sharing::by_handle);
  // Only the start, since pages that nobody touches cost nothing.
  std::memset(translate(any_gpu, *out, bytes), garbage, std::min(bytes, size_t{64} << 10));
  return nullptr;
}

void release_for_tutti(const Gpu&, void* memory) {
  await_kernels_unless_virtual(memory);
  allocated_bytes -= locate(memory).bytes;
  release(memory);
}

const char* transfer(const Gpu& gpu, void* to, const void* from, size_t bytes) {
  GpuQueues::of(ordinal_of(gpu)).pass_a_queue();
  const auto backing = [&](const void* address) {
    const bool is_host = locate(address).kind == Allocation::Kind::foreign;
    return is_host ? const_cast<void*>(address) : translate(ordinal_of(gpu), address, bytes);
  };
  auto* const target = static_cast<uint64_t*>(backing(to));
  const auto* const source = static_cast<uint64_t*>(backing(from));
  if (is_behind_broken_link(to)) return nullptr;
  if ((reinterpret_cast<size_t>(to) | reinterpret_cast<size_t>(from) | bytes) % sizeof(uint64_t) != 0) {
    std::memcpy(static_cast<void*>(target), static_cast<const void*>(source), bytes);
    return nullptr;
  }
  // Word by word, since kernels may be reading.
  for (size_t i = 0; i < bytes / sizeof(uint64_t); ++i)
    __atomic_store_n(target + i, __atomic_load_n(source + i, __ATOMIC_ACQUIRE), __ATOMIC_RELEASE);
  return nullptr;
}

const char* launch(const Gpu& gpu, void* handle, uint32_t blocks, const Argument& argument, Order* order) {
  Stream& stream = stream_of(gpu, handle);
  if (const char* problem = stream.problem_if(Condition::refuses_launches)) return problem;
  ++stream.launches[static_cast<size_t>(argument.kernel)];
  // On another thread, since tests make this one's allocations fail, and a driver does not stop halfway for that.
  std::jthread([&] {
    stream.add({[ordinal = gpu.ordinal, blocks, argument] { run_launch(ordinal, blocks, argument); }, order,
                gpu.orders_replays});
  }).join();
  return nullptr;
}

const char* on_graph_end(const Gpu& gpu, void* handle, void (*ended)(void*), void* user) {
  if (!gpu.has_graph_hooks) fault("this GPU's graphs have no hooks");
  stream_of(gpu, handle).add_hook({user, ended});
  return nullptr;
}

const char* is_idle(const Gpu& gpu, void* handle, bool* out) {
  *out = stream_of(gpu, handle).is_idle();
  return stream_of(gpu, handle).problem_if(Condition::faulted);
}

const char* synchronize(const Gpu& gpu, void* handle) {
  stream_of(gpu, handle).synchronize();
  return stream_of(gpu, handle).problem_if(Condition::faulted);
}

void upload(void* handle, void* to, const void* from, size_t bytes) {
  stream_of(handle).synchronize();
  if (bytes != 0) std::memcpy(translate(any_gpu, to, bytes), from, bytes);
}

void download(void* handle, void* to, const void* from, size_t bytes) {
  stream_of(handle).synchronize();
  if (bytes != 0) std::memcpy(to, translate(any_gpu, from, bytes), bytes);
}

void* allocate_virtual(size_t bytes) {
  return current_gpu == test::gpu_like_old_hip ? nullptr : allocate(current_gpu, bytes, Sharing::by_descriptor);
}

}  // namespace

extern "C" TUTTI_API const device::ModuleTable tutti_device_module{
    .version = device::module_version,
    .open = open,
    .select = select,
    .load_kernels = [](const Gpu&) -> const char* { return nullptr; },
    .allocate = allocate_for_tutti,
    .release = release_for_tutti,
    .await_kernels = [](const Gpu& gpu) { GpuQueues::of(ordinal_of(gpu)).await_all_work(); },
    .pin =
        [](const Gpu&, void* host, size_t bytes, void** out) {
          check_thread();
          return answer(out, map_host(host, bytes));
        },
    .clear = [](const Gpu& gpu, void* memory, size_t bytes) -> const char* {
      GpuQueues::of(ordinal_of(gpu)).pass_a_queue();
      std::memset(translate(gpu.ordinal, memory, bytes), 0, bytes);
      return nullptr;
    },
    .transfer = transfer,
    .locate =
        [](const Gpu&, const void* address) {
          check_thread();
          return locate(address);
        },
    .share =
        [](const Gpu&, const Allocation& allocation, Share* out, int* descriptor) {
          check_thread();
          return share(allocation, out, descriptor);
        },
    .attach = [](const Gpu& gpu, const Share& shared, int descriptor,
                 void** out) { return attach(ordinal_of(gpu), shared, descriptor, out); },
    .detach =
        [](const Gpu&, const Share&, void* view) {
          await_kernels_unless_virtual(view);
          detach(view);
        },
    .export_dmabuf =
        [](const Gpu&, const Allocation&, int*, uint64_t*) {
          check_thread();
          return "there is no dma-buf";
        },
    .create_order =
        [](const Gpu&, Order** out) {
          check_thread();
          return answer(out, new Order);
        },
    .destroy_order =
        [](const Gpu&, Order* order) {
          check_thread();
          delete order;
        },
    .launch = launch,
    .is_capturing = [](const Gpu& gpu, void* handle,
                       bool* out) { return answer(out, stream_of(gpu, handle).is_capturing()); },
    .capture_id =
        [](const Gpu& gpu, void* handle, uint64_t* out) {
          return answer(out, reinterpret_cast<uint64_t>(stream_of(gpu, handle).capture().get()));
        },
    .on_graph_end = on_graph_end,
    .is_idle = is_idle,
    .synchronize = synchronize,
};

extern "C" TUTTI_API const test::TestDriver tutti_test_driver{
    .why_unusable = []() -> const char* { return nullptr; },
    .allocate = [](size_t bytes) { return allocate(current_gpu, bytes); },
    .allocate_virtual = allocate_virtual,
    .release =
        [](void* memory) {
          await_kernels_unless_virtual(memory);
          release(memory);
        },
    .create_stream = []() -> void* { return new Stream(current_gpu, StreamKind::non_blocking); },
    .create_blocking_stream = []() -> void* { return new Stream(current_gpu, StreamKind::blocking); },
    .destroy_stream = [](void* handle) { delete &stream_of(handle); },
    .upload = upload,
    .download = download,
    .begin_capture =
        [](void* handle) {
          if (handle == nullptr) fault("the default stream cannot be captured");
          stream_of(handle).begin_capture();
        },
    .end_capture = [](void* handle) -> void* { return new GraphHandle(stream_of(handle).end_capture()); },
    .launch_graph = [](void* graph, void* handle) { stream_of(handle).replay(*static_cast<GraphHandle*>(graph)); },
    .destroy_graph = [](void* graph) { delete static_cast<GraphHandle*>(graph); },
    .set_condition = [](void* handle, Condition condition) { stream_of(handle).set_condition(condition); },
};

extern "C" TUTTI_API const test::EmulatedProbe tutti_test_probe{
    .use_of = use_of,
    .translate = [](const void* address, size_t bytes) { return translate(any_gpu, address, bytes); },
    .launches = [](void* handle,
                   Kernel kernel) { return stream_of(handle).launches[static_cast<size_t>(kernel)].load(); },
    .bytes_ever_allocated = [] { return bytes_ever_allocated.load(); },
    .allocated_bytes = [] { return allocated_bytes.load(); },
    .branch_capture = [](void* handle, void* branch) { stream_of(branch).begin_capture(stream_of(handle).capture()); },
    .enqueue = [](void* handle, std::function<void()> work) { stream_of(handle).add({std::move(work)}); },
};

}  // namespace tutti::emulated
