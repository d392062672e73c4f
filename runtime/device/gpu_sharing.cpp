#include "device/gpu_sharing.h"

#include <fcntl.h>
#include <pthread.h>

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <utility>

#include "device/gpu_memory.h"
#include "device/gpu_scope.h"

namespace tutti::device {
namespace {

// What a Share holds.
struct Origin {
  uint64_t process;
  std::byte* base;  // It means nothing in another process.
  uint64_t bytes;
  vendor::Identity gpu;
  uint32_t is_virtual;
  uint32_t has_handle;  // Of plain memory, unless the system forbids IPC.
  GPU(IpcMemHandle_t) handle;
};
static_assert(sizeof(Origin) <= sizeof(Share));

Origin origin_of(const Share& share) {
  Origin origin;
  std::memcpy(&origin, share.data(), sizeof origin);
  return origin;
}

// Process ids repeat between containers, so a random number names this process. Relaxed: it publishes nothing.
uint64_t this_process() {
  static std::atomic<uint64_t> number = 0;
  [[maybe_unused]] static const int is_renewed_by_fork =
      pthread_atfork(nullptr, nullptr, [] { number.store(0, std::memory_order_relaxed); });
  uint64_t known = number.load(std::memory_order_relaxed);
  if (known != 0) return known;
  std::random_device random;
  const uint64_t drawn = uint64_t{random()} << 32 | random() | 1;
  return number.compare_exchange_strong(known, drawn, std::memory_order_relaxed) ? drawn : known;
}

// None for a GPU that is hidden from this process.
std::optional<int> ordinal_of(const vendor::Identity& wanted) {
  int count = 0;
  problem_of(GPU(GetDeviceCount)(&count));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    vendor::Identity identity{};
    if (vendor::identify(ordinal, &identity) == nullptr && identity == wanted) return ordinal;
  }
  return std::nullopt;
}

const char* check_peer_access(const Gpu& gpu, int peer) {
  int has_link = 0;
  if (const char* problem = problem_of(GPU(DeviceCanAccessPeer)(&has_link, gpu.ordinal, peer))) return problem;
  return has_link != 0 ? nullptr : "the two GPUs have no peer access";
}

// Other processes' plain memory. A handle opens once on each device, however many ranks and groups use it.
class Imports {
 public:
  const char* open(const Gpu& gpu, const Share& share, void** out) {
    const Key key{gpu.ordinal, share};
    const char* problem = hold(key).open(origin_of(share), out);
    if (problem != nullptr) let_go(key);
    return problem;
  }

  void close(const Gpu& gpu, const Share& share) {
    const Key key{gpu.ordinal, share};
    beside_captures(gpu, [&] { return find(key).close(); });
    let_go(key);
  }

 private:
  using Key = std::pair<int, Share>;

  // Closing waits for kernels, so it must not hold the lock that other handles need.
  struct Import {
    const char* open(const Origin& origin, void** out) {
      const std::scoped_lock lock(mutex);
      if (users == 0) {
        const GpuStatus status = GPU(IpcOpenMemHandle)(&view, origin.handle, GPU(IpcMemLazyEnablePeerAccess));
        if (const char* problem = problem_of(status)) return problem;
      }
      ++users;
      *out = view;
      return nullptr;
    }

    const char* close() {
      const std::scoped_lock lock(mutex);
      return --users == 0 ? problem_of(GPU(IpcCloseMemHandle)(view)) : nullptr;
    }

    size_t holders = 0;  // Its users, and threads that are opening it. Under the lock of all imports.
    std::mutex mutex;    // For the rest.
    void* view = nullptr;
    size_t users = 0;
  };

  Import& hold(const Key& key) {
    const std::scoped_lock lock(mutex_);
    Import& import = imports_[key];
    ++import.holders;
    return import;
  }

  Import& find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    return imports_.at(key);
  }

  void let_go(const Key& key) {
    const std::scoped_lock lock(mutex_);
    if (--imports_.at(key).holders == 0) imports_.erase(key);
  }

  std::mutex mutex_;
  std::map<Key, Import> imports_;
};

Imports& imports() {
  static auto* const all = new Imports;  // Never freed: groups may end while the process exits.
  return *all;
}

}  // namespace

const char* share(const Gpu& gpu, const Allocation& allocation, Share* out, int* descriptor) {
  *descriptor = -1;
  if (allocation.kind != Allocation::Kind::device) return "it is not device memory";
  if (!allocation.is_virtual && !is_own_plain_memory(allocation.base)) {
    return "the program could free it while a peer has it mapped";
  }
  Origin origin{.process = this_process(), .base = allocation.base, .bytes = allocation.bytes};
  origin.is_virtual = allocation.is_virtual;
  if (const char* problem = vendor::identify(allocation.ordinal, &origin.gpu)) return problem;
  const char* problem = beside_captures(gpu, [&] {
    return allocation.is_virtual ? vendor::export_virtual(allocation.base, descriptor)
                                 : problem_of(GPU(IpcGetMemHandle)(&origin.handle, allocation.base));
  });
  if (allocation.is_virtual) {
    if (problem != nullptr) return problem;
    // A program that this one starts would otherwise keep the memory alive.
    fcntl(*descriptor, F_SETFD, FD_CLOEXEC);
  } else {
    // Ranks of this process need no handle.
    origin.has_handle = problem == nullptr;
  }
  *out = {};
  std::memcpy(out->data(), &origin, sizeof origin);
  return nullptr;
}

const char* attach(const Gpu& gpu, const Share& share, int descriptor, void** out) {
  const Origin origin = origin_of(share);
  return beside_captures(gpu, [&]() -> const char* {
    // Nobody can be asked about a hidden GPU, so there the mapping itself succeeds or fails.
    const std::optional<int> peer = origin.gpu == gpu.identity ? std::nullopt : ordinal_of(origin.gpu);
    if (const char* problem = peer ? check_peer_access(gpu, *peer) : nullptr) return problem;
    if (origin.is_virtual != 0) return vendor::import_virtual(gpu.ordinal, descriptor, origin.bytes, out);
    if (origin.process != this_process()) {
      return origin.has_handle != 0 ? imports().open(gpu, share, out) : "its owner cannot export it to other processes";
    }
    *out = origin.base;
    // Peer access stays on: the application may rely on it too.
    return peer ? problem_of(GPU(DeviceEnablePeerAccess)(*peer, 0), GPU(ErrorPeerAccessAlreadyEnabled)) : nullptr;
  });
}

void detach(const Gpu& gpu, const Share& share, void* view) {
  const Origin origin = origin_of(share);
  if (origin.is_virtual != 0) {
    beside_captures(gpu, [&] { return vendor::unmap_virtual(view); });
  } else if (origin.process != this_process()) {
    imports().close(gpu, share);
  }
}

}  // namespace tutti::device
