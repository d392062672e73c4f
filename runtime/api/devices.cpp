// GPUs and their memory. None of it needs a context.
#include "api/devices.h"

#include <unistd.h>

#include "api/boundary.h"
#include "device/shared_buffer.h"
#include "support/text.h"

namespace tutti {

const device::Backend& find_backend(const char* name, const char* function) {
  return device::Backend::load(&required(name, function, "backend"), [] {
    const auto context = find_current_context();
    return split(
        context ? context->settings().text("TUTTI_PLUGIN_PATH") : Settings(environ, nullptr).text("TUTTI_PLUGIN_PATH"),
        ':');
  });
}

}  // namespace tutti

using namespace tutti;
using device::Allocation;
using device::Device;

tutti_result_t tutti_device_alloc(const char* backend, void** out, size_t bytes) {
  return guarded([&] {
    required(out, "tutti_device_alloc", "out") = nullptr;
    const Device current(find_backend(backend, "tutti_device_alloc"));
    if (bytes != 0) *out = device::allocate_shared(current, bytes);
  });
}

tutti_result_t tutti_device_register(const char* backend, void* memory, size_t bytes) {
  return guarded([&] {
    if (memory == nullptr || bytes == 0)
      fail(TUTTI_ERROR_ARGUMENT, "tutti_device_register: {} bytes at {} are not a buffer.", bytes, memory);
    device::register_shared(Device(find_backend(backend, "tutti_device_register")), memory, bytes);
  });
}

tutti_result_t tutti_device_get(const char* backend, int* device) {
  return guarded([&] {
    required(device, "tutti_device_get", "device") = TUTTI_NO_DEVICE;
    *device = Device(find_backend(backend, "tutti_device_get")).gpu().ordinal;
  });
}

tutti_result_t tutti_device_set(const char* backend, int device) {
  return guarded([&] { find_backend(backend, "tutti_device_set").select(device); });
}

tutti_result_t tutti_device_of(const char* backend, const void* memory, int* device) {
  return guarded([&] {
    required(device, "tutti_device_of", "device") = TUTTI_NO_DEVICE;
    const Device current(find_backend(backend, "tutti_device_of"));
    const Allocation allocation = current.locate(memory);
    if (allocation.kind == Allocation::Kind::mapped) *device = current.gpu().ordinal;
    if (allocation.kind == Allocation::Kind::device) *device = allocation.ordinal;
  });
}
