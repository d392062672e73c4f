#include "device/device.h"

#include <unistd.h>

#include <map>
#include <mutex>

#include "device/deferred_work.h"
#include "support/error.h"
#include "support/module.h"
#include "support/text.h"

namespace tutti::device {
namespace {

constexpr const char* module_prefix = "libtutti-device-";

const ModuleTable* load_table(const std::string& backend, std::span<const std::string> folders) {
  if (backend.empty() || backend.find('/') != std::string::npos) {
    fail(TUTTI_ERROR_ARGUMENT, "\"{}\" is not the name of a GPU backend. Use \"cuda\" or \"hip\".", backend);
  }
  const Module library = Module::find(module_prefix + backend + ".so", folders);
  if (!library.exists()) {
    const std::vector<std::string> present = list_modules(module_prefix, folders);
    fail(TUTTI_ERROR_NOT_FOUND,
         "The GPU backend \"{}\" is missing: {}. Backends found: {}. Build Tutti where the toolkit is installed, or "
         "add the module's folder to TUTTI_PLUGIN_PATH.",
         backend, library.problem(), present.empty() ? "none" : join(present));
  }
  if (!library) {
    fail(TUTTI_ERROR_DEVICE, "The GPU backend \"{}\" does not load: {}. Check that its runtime is installed.", backend,
         library.problem());
  }
  const auto* table = static_cast<const ModuleTable*>(library.symbol(module_symbol));
  if (table == nullptr || table->version != module_version) {
    fail(TUTTI_ERROR_DEVICE, "{} is not a device module of this version of Tutti. Rebuild it.", library.path());
  }
  return table;
}

}  // namespace

const Backend& Backend::load(const std::string& name, const std::function<std::vector<std::string>()>& folders) {
  static std::mutex mutex;
  // Never destroyed, since a program may exit with streams alive.
  static auto* loaded = new std::map<std::string, Backend>;
  const std::lock_guard lock(mutex);
  if (const auto found = loaded->find(name); found != loaded->end()) return found->second;
  return loaded->emplace(name, Backend{name, load_table(name, folders())}).first->second;
}

void Backend::select(int ordinal) const {
  if (const char* problem = table->select(ordinal)) {
    fail(TUTTI_ERROR_DEVICE, "There is no usable {} GPU {}: {}. Check the number, and the driver.", name, ordinal,
         problem);
  }
}

std::atomic<bool> has_gpu{access("/dev/nvidiactl", F_OK) == 0 || access("/dev/kfd", F_OK) == 0 ||
                          access("/dev/dxg", F_OK) == 0};

Device::Device(const Backend& backend) : backend_(&backend) {
  if (const char* problem = table().open(&gpu_)) {
    fail(TUTTI_ERROR_DEVICE,
         "There is no usable {} GPU: {}. Check that this machine has one, and that its driver is loaded and recent.",
         backend.name, problem);
  }
  if (!may_have_gpu()) has_gpu = true;
}

std::string Device::name() const { return fmt::format("{} GPU {}", backend_->name, gpu_.ordinal); }

void Device::check(const char* action, const char* problem) const {
  if (problem != nullptr) fail(TUTTI_ERROR_DEVICE, "Cannot {} on {}: {}.", action, name(), problem);
}

void Device::load_kernels() const {
  if (const char* problem = table().load_kernels(gpu_)) {
    fail(TUTTI_ERROR_DEVICE, "Cannot load Tutti's kernels on {}: {}. Check that they were built for its architecture.",
         name(), problem);
  }
}

std::byte* Device::allocate(size_t bytes, bool is_polled) const {
  void* memory = nullptr;
  if (const char* problem = table().allocate(gpu_, bytes, is_polled, &memory))
    fail(TUTTI_ERROR_DEVICE, "Cannot allocate {} bytes on {}: {}.", bytes, name(), problem);
  return static_cast<std::byte*>(memory);
}

std::byte* Device::pin(void* host, size_t bytes) const {
  void* view = nullptr;
  check("pin host memory", table().pin(gpu_, host, bytes, &view));
  return static_cast<std::byte*>(view);
}

void Device::clear(void* memory, size_t bytes) const { check("clear memory", table().clear(gpu_, memory, bytes)); }

void Device::transfer(void* to, const void* from, size_t bytes) const {
  check("copy memory", table().transfer(gpu_, to, from, bytes));
}

int Device::share(const Allocation& allocation, Share& out) const {
  int descriptor = -1;
  check("share memory", table().share(gpu_, allocation, &out, &descriptor));
  return descriptor;
}

std::byte* Device::attach(const Share& share, int descriptor) const {
  void* view = nullptr;
  check("map a peer's memory", table().attach(gpu_, share, descriptor, &view));
  return static_cast<std::byte*>(view);
}

std::optional<std::pair<int, uint64_t>> Device::export_dmabuf(const Allocation& allocation) const {
  std::pair<int, uint64_t> file;
  if (table().export_dmabuf(gpu_, allocation, &file.first, &file.second) != nullptr) return std::nullopt;
  return file;
}

std::shared_ptr<Order> Device::create_order() const {
  Order* order = nullptr;
  check("create an event", table().create_order(gpu_, &order));
  return {order, [device = *this](Order* ended) {
            aside([device, ended] { device.table().destroy_order(device.gpu_, ended); });
          }};
}

void Device::launch(void* stream, uint32_t blocks, const kernels::gpu::Argument& argument, Order* order) const {
  check("launch a kernel", table().launch(gpu_, stream, blocks, argument, order));
}

bool Device::is_capturing(void* stream) const {
  bool answer = false;
  check("use the stream", table().is_capturing(gpu_, stream, &answer));
  return answer;
}

uint64_t Device::capture_id(void* stream) const {
  uint64_t id = 0;
  check("use the stream", table().capture_id(gpu_, stream, &id));
  return id;
}

void Device::tie_to_graph(void* stream, std::shared_ptr<void> held) const {
  if (!gpu_.has_graph_hooks) return keep_for_good(std::move(held));
  using Holder = std::unique_ptr<std::shared_ptr<void>>;
  Holder holder = std::make_unique<std::shared_ptr<void>>(std::move(held));
  const auto let_go = [](void* user) { later([user] { Holder(static_cast<Holder::pointer>(user)).reset(); }); };
  check("tie a call to its graph", table().on_graph_end(gpu_, stream, let_go, holder.get()));
  std::ignore = holder.release();
}

bool Device::is_idle(void* stream) const {
  bool answer = false;
  check("query the stream", table().is_idle(gpu_, stream, &answer));
  return answer;
}

void Device::synchronize(void* stream) const { check("wait for the stream", table().synchronize(gpu_, stream)); }

}  // namespace tutti::device
