#include "device/gpu_sharing.h"

#include <pthread.h>

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <random>
#include <utility>

#include "device/gpu_scope.h"

namespace tutti::device {
namespace {

// What a Share holds.
struct Origin {
  uint64_t process;
  std::byte* base;  // This and the ordinal mean nothing in another process.
  int32_t ordinal;
  // Only plain allocations have one. Those from pools or from the virtual-memory calls also ignore peer access.
  uint32_t has_handle;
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

// Peer access stays on: the application may rely on it too.
const char* reach_in_this_process(const Gpu& gpu, const Origin& origin) {
  if (origin.ordinal == gpu.ordinal) return nullptr;
  if (origin.has_handle == 0) return "another GPU can map only memory from a plain allocation";
  return beside_captures(gpu, [&] {
    int has_link = 0;
    if (const char* problem = problem_of(GPU(DeviceCanAccessPeer)(&has_link, gpu.ordinal, origin.ordinal))) {
      return problem;
    }
    if (has_link == 0) return "the two GPUs have no peer access";
    return problem_of(GPU(DeviceEnablePeerAccess)(origin.ordinal, 0), GPU(ErrorPeerAccessAlreadyEnabled));
  });
}

// Other processes' allocations. A handle opens once on each device, however many ranks and groups use it.
class Imports {
 public:
  const char* open(const Gpu& gpu, const Share& share, void** out) {
    const std::scoped_lock lock(mutex_);
    const auto entry = imports_.try_emplace({gpu.ordinal, share}).first;
    Import& import = entry->second;
    if (import.users == 0) {
      const char* problem = beside_captures(gpu, [&] {
        return problem_of(
            GPU(IpcOpenMemHandle)(&import.view, origin_of(share).handle, GPU(IpcMemLazyEnablePeerAccess)));
      });
      if (problem != nullptr) {
        imports_.erase(entry);
        return problem;
      }
    }
    ++import.users;
    *out = import.view;
    return nullptr;
  }

  void close(const Gpu& gpu, const Share& share) {
    const std::scoped_lock lock(mutex_);
    const auto entry = imports_.find({gpu.ordinal, share});
    if (entry == imports_.end() || --entry->second.users != 0) return;
    beside_captures(gpu, [&] { return problem_of(GPU(IpcCloseMemHandle)(entry->second.view)); });
    imports_.erase(entry);
  }

 private:
  struct Import {
    void* view = nullptr;
    size_t users = 0;
  };

  std::mutex mutex_;
  std::map<std::pair<int, Share>, Import> imports_;
};

Imports& imports() {
  static auto* const all = new Imports;  // Never freed: groups may end while the process exits.
  return *all;
}

}  // namespace

const char* share(const Gpu& gpu, const Allocation& allocation, Share* out) {
  if (allocation.kind != Allocation::Kind::device) return "it is not device memory";
  Origin origin{.process = this_process(), .base = allocation.base, .ordinal = allocation.ordinal};
  // Ranks of this process on the same GPU need no handle.
  origin.has_handle = beside_captures(gpu, [&] {
                        return problem_of(GPU(IpcGetMemHandle)(&origin.handle, allocation.base));
                      }) == nullptr;
  *out = {};
  std::memcpy(out->data(), &origin, sizeof origin);
  return nullptr;
}

const char* attach(const Gpu& gpu, const Share& share, void** out) {
  const Origin origin = origin_of(share);
  if (origin.process != this_process()) {
    return origin.has_handle != 0 ? imports().open(gpu, share, out) : "its owner cannot export it to other processes";
  }
  const char* problem = reach_in_this_process(gpu, origin);
  if (problem == nullptr) *out = origin.base;
  return problem;
}

void detach(const Gpu& gpu, const Share& share, void* /*view*/) {
  if (origin_of(share).process != this_process()) imports().close(gpu, share);
}

}  // namespace tutti::device
