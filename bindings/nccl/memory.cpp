#include "memory.h"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>

#include "failure.h"

namespace tutti::nccl {
namespace {

constexpr size_t window_alignment = 4096;

struct Region {
  enum class Origin { registered, tutti, heap };
  Origin origin;
  size_t bytes;
  std::weak_ptr<void> registration;
};

// Regions do not overlap. Never destroyed, since a program may free memory while it exits.
struct Regions {
  std::recursive_mutex mutex;  // A registration that cannot be recorded ends under it.
  std::map<uintptr_t, Region> by_address;
};

Regions& regions() {
  static auto* const all = new Regions;
  return *all;
}

uintptr_t address_of(const void* memory) { return reinterpret_cast<uintptr_t>(memory); }

// A sandbox may forbid the question, and then nothing is known against the memory.
bool host_can_read(const void* memory) {
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{const_cast<void*>(memory), 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1 || errno != EFAULT;
}

void deregister(void* memory) {
  const std::lock_guard lock(regions().mutex);
  regions().by_address.erase(address_of(memory));
  tutti_mem_deregister(memory);
}

// A thread that drives several GPUs need not have selected this one.
template <typename Action>
void on_gpu(int device, Action action) {
  const int current = current_device();
  if (device != current) check(tutti_device_set(backend, device));
  const tutti_result_t result = action();
  if (device != current) tutti_device_set(backend, current);
  check(result);
}

// False for a range of several physical allocations, which NCCL takes and Tutti can only copy from.
bool register_on_its_gpu(void* memory, size_t bytes) {
  int owner = TUTTI_NO_DEVICE;
  check(tutti_device_of(backend, memory, &owner));
  const bool ends_on_gpu = needs_gpu(static_cast<std::byte*>(memory) + bytes - 1, true);
  tutti_result_t result = TUTTI_SUCCESS;
  on_gpu(owner, [&] {
    result = tutti_device_register(backend, memory, bytes);
    return result == TUTTI_ERROR_ARGUMENT && ends_on_gpu ? TUTTI_SUCCESS : result;
  });
  return result == TUTTI_SUCCESS;
}

Region::Origin allocate(void*& memory, size_t bytes) {
  const tutti_result_t result = current_device() != TUTTI_NO_DEVICE ? tutti_device_alloc(backend, &memory, bytes)
                                                                    : tutti_mem_alloc(&memory, bytes);
  if (result != TUTTI_ERROR_NOT_INITIALIZED) {
    check(result);
    return Region::Origin::tutti;
  }
  // Tutti's host memory needs a context, and NCCL's may come before the first communicator.
  if (posix_memalign(&memory, window_alignment, bytes) != 0)
    fail(Result::system_error, "Cannot allocate {} bytes of host memory.", bytes);
  return Region::Origin::heap;
}

}  // namespace

int current_device() {
  int device = TUTTI_NO_DEVICE;
  return tutti_device_get(backend, &device) == TUTTI_SUCCESS ? device : TUTTI_NO_DEVICE;
}

bool needs_gpu(const void* memory, bool has_gpu) {
  int device = TUTTI_NO_DEVICE;
  if (has_gpu) {
    check(tutti_device_of(backend, memory, &device));
  } else if (!host_can_read(memory)) {
    const bool gpu_came_later = tutti_device_get(backend, &device) == TUTTI_SUCCESS;
    fail(Result::invalid_argument, "The buffer at {} is not host memory, and the communicator has no {} GPU. {}",
         memory, backend, gpu_came_later ? "Choose one before init." : tutti_last_error());
  }
  return device != TUTTI_NO_DEVICE;
}

GpuMemory allocate_on_gpu(int device, size_t bytes) {
  void* memory = nullptr;
  on_gpu(device, [&] { return tutti_device_alloc(backend, &memory, bytes); });
  return {memory, tutti_mem_free};
}

Registration register_memory(void* memory, size_t bytes, bool has_gpu) {
  const uintptr_t begin = address_of(memory);
  if (memory == nullptr || bytes == 0 || bytes > UINTPTR_MAX - begin)
    fail(Result::invalid_argument, "{} bytes at {} are not a buffer.", bytes, memory);
  const bool is_on_gpu = needs_gpu(memory, has_gpu);
  const std::lock_guard lock(regions().mutex);
  auto& known = regions().by_address;
  if (const auto after = known.lower_bound(begin + bytes); after != known.begin()) {
    const auto& [known_begin, region] = *std::prev(after);
    const uintptr_t known_end = known_begin + region.bytes;
    // Only the same range is shared: the rest of a larger one may be freed once its own handles are gone.
    if (known_begin == begin && region.bytes == bytes) return region.registration.lock();
    if (known_end > begin) return nullptr;
  }
  if (is_on_gpu && !register_on_its_gpu(memory, bytes)) return nullptr;
  if (!is_on_gpu) check(tutti_mem_register(memory, bytes));
  Registration registration(memory, deregister);
  known.emplace(begin, Region{Region::Origin::registered, bytes, registration});
  return registration;
}

// Memory of the current GPU that peers use in place. Without a GPU, host memory.
NCCL_FUNCTION(Result, ncclMemAlloc, void** memory, size_t bytes) {
  return guarded(__func__, [&] {
    required(memory, "ptr") = nullptr;
    if (bytes == 0) return;
    const Region::Origin origin = allocate(*memory, bytes);
    const std::lock_guard lock(regions().mutex);
    regions().by_address.insert_or_assign(address_of(*memory), Region{origin, bytes});
  });
}

NCCL_FUNCTION(Result, ncclMemFree, void* memory) {
  return guarded(__func__, [&] {
    if (memory == nullptr) return;
    std::unique_lock lock(regions().mutex);
    const auto found = regions().by_address.find(address_of(memory));
    if (found == regions().by_address.end() || found->second.origin == Region::Origin::registered)
      fail(Result::invalid_argument, "{} did not come from ncclMemAlloc, or was already freed.", memory);
    const Region::Origin origin = found->second.origin;
    regions().by_address.erase(found);
    // Freeing GPU memory waits for kernels, which may wait for other threads' ranks.
    lock.unlock();
    if (origin == Region::Origin::heap) return std::free(memory);
    check(tutti_mem_free(memory));
  });
}

}  // namespace tutti::nccl
