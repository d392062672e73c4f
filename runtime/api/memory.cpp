// Allocated and registered memory. Releasing needs no context, so it may follow finalize.
#include "api/boundary.h"
#include "device/shared_buffer.h"
#include "link/memory_registry.h"

using namespace tutti;

tutti_result_t tutti_mem_alloc(void** out, size_t bytes) {
  return guarded([&] {
    require_init();
    required(out, "tutti_mem_alloc", "out") = nullptr;
    if (bytes != 0) *out = MemoryRegistry::instance().allocate(bytes);
  });
}

tutti_result_t tutti_mem_free(void* memory) {
  return guarded([&] {
    if (memory != nullptr && !device::free_shared(memory)) MemoryRegistry::instance().free(memory);
  });
}

tutti_result_t tutti_mem_register(void* memory, size_t bytes) {
  return guarded([&] {
    require_init();
    if (memory == nullptr || bytes == 0 || bytes > UINTPTR_MAX - to_handle(memory)) {
      fail(TUTTI_ERROR_ARGUMENT, "tutti_mem_register: {} bytes at {} are not a buffer.", bytes, memory);
    }
    MemoryRegistry::instance().add(memory, bytes);
  });
}

tutti_result_t tutti_mem_deregister(void* memory) {
  return guarded([&] {
    if (!device::deregister_shared(memory)) MemoryRegistry::instance().deregister(memory);
  });
}
