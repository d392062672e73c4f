#include "device/memory.h"

#include <bit>
#include <list>

#include "device/deferred_work.h"
#include "link/memory_registry.h"

namespace tutti::device {
namespace {

constexpr size_t least_pinned_bytes = 128;
constexpr size_t bytes_pinned_at_once = 256 << 10;
// Memory that was dropped a moment ago may be what an allocation lacks.
constexpr Duration patience_for_frees = 2s;

std::byte* allocate_after_frees(const Device& device, size_t bytes, bool is_polled) {
  try {
    return device.allocate(bytes, is_polled);
  } catch (const Error&) {
    settle(patience_for_frees);
    return device.allocate(bytes, is_polled);
  }
}

}  // namespace

Export export_virtual(const Device& device, const Allocation& allocation) {
  Export exported{.is_virtual = true};
  reserve_standard_descriptors();
  exported.descriptor = Descriptor(device.share(allocation, exported.share));
  return exported;
}

DeviceMemory::DeviceMemory(const Device& device, size_t bytes, Use use)
    : device_(device), use_(use), allocation_(device.locate(allocate_after_frees(device, bytes, use == Use::polled))) {}

DeviceMemory::~DeviceMemory() {
  lease_ = {};
  aside([device = device_, allocation = allocation_, use = use_, leases = std::move(end_of_leases_)] {
    if (char unused = 0; leases) std::ignore = read(leases.get(), &unused, 1);
    if (allocation.is_virtual && use == Use::program) device.await_kernels();
    device.release(allocation.base);
  });
}

Export DeviceMemory::export_to_peer() const {
  if (allocation_.is_virtual) return export_virtual(device_, allocation_);
  reserve_standard_descriptors();
  std::call_once(has_lease_, [&] {
    int ends[2] = {};
    if (pipe2(ends, O_CLOEXEC) != 0) fail_system("make a pipe");
    end_of_leases_ = Descriptor(ends[0]);
    lease_ = Descriptor(ends[1]);
    hide_from_children(lease_.get());
  });
  Export exported{.descriptor = Descriptor::checked(fcntl(lease_.get(), F_DUPFD_CLOEXEC, 0), "copy a descriptor")};
  device_.share(allocation_, exported.share);
  return exported;
}

PeerMemory::PeerMemory(const Device& device, Export exported)
    : device_(device),
      exported_(std::move(exported)),
      view_(device.attach(exported_.share, exported_.is_virtual ? exported_.descriptor.get() : -1)) {
  if (exported_.is_virtual) exported_.descriptor = {};
  if (exported_.descriptor) hide_from_children(exported_.descriptor.get());
}

PeerMemory::~PeerMemory() {
  aside([device = device_, exported = std::move(exported_), view = view_] { device.detach(exported.share, view); });
}

// The spare pieces of one size.
struct PinnedMemory::Shelf {
  // Never destroyed, since a driver may end graphs while the process exits.
  static Shelf& of(const Device& device, size_t bytes) {
    static std::mutex shelves_mutex;
    static auto* const shelves = new std::list<Shelf>;
    const std::lock_guard lock(shelves_mutex);
    for (Shelf& shelf : *shelves) {
      if (shelf.device == device && shelf.piece_bytes == bytes) return shelf;
    }
    return shelves->emplace_back(device, bytes);
  }

  Shelf(const Device& own_device, size_t bytes) : device(own_device), piece_bytes(bytes) {}

  // From the registry, so that ranks of this host read it in place and adapters keep it registered.
  void stock() {
    const size_t bytes = std::max(piece_bytes, bytes_pinned_at_once);
    auto* host = static_cast<std::byte*>(MemoryRegistry::instance().allocate(bytes));
    std::byte* view = nullptr;
    try {
      view = device.pin(host, bytes);
    } catch (...) {
      MemoryRegistry::instance().free(host);
      throw;
    }
    const std::lock_guard lock(mutex);
    // So that giving a piece back needs no memory.
    spares.reserve(std::bit_ceil(pieces + bytes / piece_bytes));
    for (size_t at = 0; at < bytes; at += piece_bytes, ++pieces) spares.emplace_back(host + at, view + at);
  }

  const Device device;
  const size_t piece_bytes;
  std::mutex mutex;
  size_t pieces = 0;
  std::vector<std::pair<std::byte*, std::byte*>> spares;
};

PinnedMemory::PinnedMemory(const Device& device, size_t bytes)
    : shelf_(Shelf::of(device, std::bit_ceil(std::max(bytes, least_pinned_bytes)))) {
  for (;; shelf_.stock()) {
    const std::lock_guard lock(shelf_.mutex);
    if (shelf_.spares.empty()) continue;
    std::tie(host_, view_) = shelf_.spares.back();
    shelf_.spares.pop_back();
    return;
  }
}

PinnedMemory::~PinnedMemory() {
  const std::lock_guard lock(shelf_.mutex);
  shelf_.spares.emplace_back(host_, view_);
}

}  // namespace tutti::device
