#include "device/device.h"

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

Device::Device(std::string backend, std::span<const std::string> folders)
    : backend_(std::move(backend)), table_(load_table(backend_, folders)) {
  if (const char* problem = table_->open(&gpu_)) {
    fail(TUTTI_ERROR_DEVICE,
         "There is no usable {} GPU: {}. Check that this machine has one, and that its driver is loaded.", backend_,
         problem);
  }
}

void Device::check(const char* action, const char* problem) const {
  if (problem != nullptr)
    fail(TUTTI_ERROR_DEVICE, "Cannot {} on {} GPU {}: {}.", action, backend_, gpu_.ordinal, problem);
}

void Device::load_kernel() const {
  if (const char* problem = table_->load_kernel(gpu_)) {
    fail(TUTTI_ERROR_DEVICE,
         "Cannot load Tutti's kernel on {} GPU {}: {}. Check that it was built for this architecture.", backend_,
         gpu_.ordinal, problem);
  }
}

Memory Device::allocate(size_t bytes) const {
  void* memory = nullptr;
  check("allocate scratch memory", table_->allocate(gpu_, bytes, &memory));
  return {static_cast<std::byte*>(memory), [table = table_, gpu = gpu_](std::byte* own) { table->release(gpu, own); }};
}

Memory Device::pin(void* host, size_t bytes) const {
  void* view = nullptr;
  check("pin host memory", table_->pin(gpu_, host, bytes, &view));
  return {static_cast<std::byte*>(view), [table = table_, gpu = gpu_, host](std::byte*) { table->unpin(gpu, host); }};
}

void Device::launch(void* stream, kernels::gpu::Launch launch) const {
  check("launch a kernel", table_->launch(gpu_, stream, launch));
}

bool Device::is_capturing(void* stream) const {
  bool answer = false;
  check("use the stream", table_->is_capturing(gpu_, stream, &answer));
  return answer;
}

bool Device::is_idle(void* stream) const {
  bool answer = false;
  check("query the stream", table_->is_idle(gpu_, stream, &answer));
  return answer;
}

void Device::synchronize(void* stream) const { check("wait for the stream", table_->synchronize(gpu_, stream)); }

}  // namespace tutti::device
