#include "device/gpu_memory.h"

#include <unistd.h>

#include <mutex>
#include <set>

#include "device/gpu_scope.h"

namespace tutti::device {
namespace {

struct PlainMemory {
  std::mutex mutex;
  std::set<const void*> bases;
};

PlainMemory& plain_memory() {
  static auto* const all = new PlainMemory;  // Never freed: groups may end while the process exits.
  return *all;
}

bool forget_plain(const void* base) {
  const std::scoped_lock lock(plain_memory().mutex);
  return plain_memory().bases.erase(base) != 0;
}

}  // namespace

bool is_own_plain_memory(const void* base) {
  const std::scoped_lock lock(plain_memory().mutex);
  return plain_memory().bases.contains(base);
}

const char* allocate(const Gpu& gpu, size_t bytes, bool is_polled, void** out) {
  return beside_captures(gpu, [&]() -> const char* {
    if (gpu.has_virtual_memory && vendor::allocate_virtual(gpu.ordinal, bytes, is_polled, out)) return nullptr;
    const char* problem = is_polled ? vendor::allocate_polled(bytes, out) : problem_of(GPU(Malloc)(out, bytes));
    if (problem != nullptr) return problem;
    const std::scoped_lock lock(plain_memory().mutex);
    plain_memory().bases.insert(*out);
    return nullptr;
  });
}

void release(const Gpu& gpu, void* memory) {
  beside_captures(gpu,
                  [&] { return forget_plain(memory) ? problem_of(GPU(Free)(memory)) : vendor::unmap_virtual(memory); });
}

// By a free, since synchronizing the device ruins its open captures, in any mode. The size is more than a runtime
// takes from a block that stays mapped.
void await_kernels(const Gpu& gpu) {
  beside_captures(gpu, [] {
    void* memory = nullptr;
    const bool has_memory = problem_of(GPU(Malloc)(&memory, size_t{4} << 20)) == nullptr;
    return problem_of(has_memory ? GPU(Free)(memory) : GPU(DeviceSynchronize)());
  });
}

// The pages may be pinned already, for this GPU or another. The second look-up fails if only some are.
const char* pin(const Gpu& gpu, void* host, size_t bytes, void** out) {
  return beside_captures(gpu, [&] {
    const GpuStatus status = GPU(HostRegister)(host, bytes, GPU(HostRegisterMapped) | GPU(HostRegisterPortable));
    if (const char* problem = problem_of(status, GPU(ErrorHostMemoryAlreadyRegistered))) return problem;
    if (const char* problem = problem_of(GPU(HostGetDevicePointer)(out, host, 0))) return problem;
    void* last = nullptr;
    return status == GPU(Success)
               ? nullptr
               : problem_of(GPU(HostGetDevicePointer)(&last, static_cast<char*>(host) + bytes - 1, 0));
  });
}

Allocation locate(const Gpu& gpu, const void* address) {
  const vendor::DeviceScope scope(gpu.ordinal);
  return scope.problem() == nullptr ? vendor::locate(address) : Allocation{};
}

const char* export_dmabuf(const Gpu& gpu, const Allocation& allocation, int* descriptor, uint64_t* offset) {
  if (allocation.kind != Allocation::Kind::device) return "it is not device memory";
  const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  *offset = reinterpret_cast<uintptr_t>(allocation.base) % page_bytes;
  const size_t bytes = (*offset + allocation.bytes + page_bytes - 1) / page_bytes * page_bytes;
  return beside_captures(gpu, [&] { return vendor::export_dmabuf(allocation.base - *offset, bytes, descriptor); });
}

}  // namespace tutti::device
