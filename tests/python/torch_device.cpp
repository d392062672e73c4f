// Makes the emulated GPU a device of PyTorch's, with what the backend relies on: streams, events, and an allocator that
// spoils memory as soon as a caching one could give it to another tensor. Operators run on the CPU.
#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <dlfcn.h>
#include <torch/library.h>

#include <cstring>
#include <future>
#include <mutex>
#include <set>

#include "../device/emulated_probe.h"
#include "../device/test_driver.h"

namespace {

constexpr c10::DeviceType kind = c10::DeviceType::PrivateUse1;
const c10::Device gpu(kind, 0);

template <typename Table>
const Table& table(const char* name) {
  return *static_cast<const Table*>(dlsym(RTLD_DEFAULT, name));
}
const auto& driver = table<tutti::test::TestDriver>("tutti_test_driver");
const auto& probe = table<tutti::test::EmulatedProbe>("tutti_test_probe");

// A stream's id is its handle.
void* handle_of(const c10::Stream& stream) { return reinterpret_cast<void*>(stream.id()); }
c10::Stream new_stream() {
  return c10::Stream(c10::Stream::UNSAFE, gpu, reinterpret_cast<int64_t>(driver.create_stream()));
}

c10::Stream& current_stream() {
  static const c10::Stream first = new_stream();
  thread_local c10::Stream current = first;
  return current;
}

using Event = std::shared_future<void>;

Event record_event(void* stream) {
  auto reached = std::make_shared<std::promise<void>>();
  Event event = reached->get_future();
  probe.enqueue(stream, [reached] { reached->set_value(); });
  return event;
}

bool has_passed(const Event& event) { return event.wait_for(std::chrono::seconds(0)) == std::future_status::ready; }

// Never given back, since that would wait for every kernel.
struct Block {
  void* memory;
  size_t bytes;
  std::set<void*> streams;  // The one that allocated it, and those that were recorded.
};
std::mutex blocks_mutex;

void spoil(void* context) {
  const std::shared_ptr<Block> block(static_cast<Block*>(context));
  const auto last_use = std::shared_ptr<void>(
      nullptr, [block](void*) { std::memset(probe.translate(block->memory, block->bytes), 0xEE, block->bytes); });
  for (void* stream : block->streams) probe.enqueue(stream, [last_use] {});
}

struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, gpu};
    auto* block = new Block{driver.allocate(bytes), bytes, {handle_of(current_stream())}};
    return {block->memory, block, spoil, gpu};
  }
  void copy_data(void*, const void*, size_t) const override { TORCH_CHECK(false, "Storage is not cloned here."); }
} allocator;

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kind; }
  c10::Device exchangeDevice(c10::Device) const override { return gpu; }
  c10::Device getDevice() const override { return gpu; }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }

  c10::Stream getStream(c10::Device) const override { return current_stream(); }
  c10::Stream getNewStream(c10::Device, int) const override { return new_stream(); }
  c10::Stream getStreamFromGlobalPool(c10::Device, bool) const override { return new_stream(); }
  c10::Stream exchangeStream(c10::Stream stream) const override { return std::exchange(current_stream(), stream); }
  void* getStreamNativeHandle(const c10::Stream stream) const override { return handle_of(stream); }
  void synchronizeStream(const c10::Stream& stream) const override { record_event(handle_of(stream)).wait(); }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
    delete static_cast<Event*>(std::exchange(*event, new Event(record_event(handle_of(stream)))));
  }
  void block(void* event, const c10::Stream& stream) const override {
    probe.enqueue(handle_of(stream), [awaited = *static_cast<Event*>(event)] { awaited.wait(); });
  }
  bool queryEvent(void* event) const override { return has_passed(*static_cast<Event*>(event)); }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete static_cast<Event*>(event); }

  void recordDataPtrOnStream(const c10::DataPtr& memory, const c10::Stream& stream) const override {
    const std::lock_guard lock(blocks_mutex);
    if (memory) static_cast<Block*>(memory.get_context())->streams.insert(handle_of(stream));
  }
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};

const c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);

at::Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout>,
                 std::optional<at::Device>, std::optional<bool>, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, keys, c10::dtype_or_default(type), format);
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, std::optional<at::ScalarType> type,
                         std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, keys, c10::dtype_or_default(type));
}

// It does not keep the tensor, as a kernel does not.
at::Tensor seen_from_host(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  auto* bytes =
      static_cast<char*>(tensor.is_cpu() ? storage.mutable_data() : probe.translate(storage.data(), storage.nbytes()));
  return at::from_blob(bytes + tensor.storage_offset() * tensor.itemsize(), tensor.sizes(), tensor.strides(),
                       tensor.scalar_type());
}

std::atomic<int64_t> bytes_through_host{0};

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool) {
  if (to.numel() == 0) return to;
  void* stream = handle_of(current_stream());
  probe.enqueue(stream, [source = seen_from_host(from), target = seen_from_host(to)] { target.copy_(source); });
  if (from.is_cpu() || to.is_cpu()) {
    bytes_through_host += static_cast<int64_t>(to.nbytes());
    record_event(stream).wait();
  }
  return to;
}

at::Tensor copy_from_and_resize(const at::Tensor& from, const at::Tensor& to) {
  if (to.sizes() != from.sizes()) to.set_data(at::empty(from.sizes(), to.options()));
  return copy_from(from, to, false);
}

void on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) { at::native::cpu_fallback(op, stack); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", copy_from_and_resize);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) { library.fallback(torch::CppFunction::makeFromBoxedFunction<on_cpu>()); }

}  // namespace

extern "C" {

[[gnu::visibility("default")]] void start_device() {
  c10::SetAllocator(kind, &allocator);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

[[gnu::visibility("default")]] int64_t count_bytes_through_host() { return bytes_through_host; }

// As a long kernel does.
[[gnu::visibility("default")]] void occupy_stream(int milliseconds) {
  probe.enqueue(handle_of(current_stream()),
                [milliseconds] { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); });
}
}
