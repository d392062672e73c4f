#include "device/shared_buffer.h"

#include <algorithm>
#include <thread>

#include "device/deferred_work.h"
#include "support/error.h"

namespace tutti::device {
namespace {

// A fused call lets go of its buffers a moment after it has ended. A graph would hold them for longer.
constexpr Duration call_patience = 30ms;
constexpr Duration unmap_patience = 1s;

struct Registration {
  BufferHold buffer;            // Null for pinned and managed memory.
  std::optional<Device> owner;  // Where Tutti allocated it.
};

struct Tables {
  std::mutex mutex;
  std::map<std::pair<const std::byte*, uint64_t>, std::weak_ptr<const SharedBuffer>> buffers;
  std::map<void*, Registration> registrations;
};

// Never destroyed, since a program may exit with buffers registered.
Tables& tables() {
  static auto* const only = new Tables;
  return *only;
}

void add(void* memory, const Registration& registration) {
  const std::lock_guard lock(tables().mutex);
  if (!tables().registrations.try_emplace(memory, registration).second)
    fail(TUTTI_ERROR_ARGUMENT, "The GPU memory at {} is already registered.", memory);
}

bool remove(void* memory, bool is_allocated) {
  std::unique_lock lock(tables().mutex);
  const auto found = tables().registrations.find(memory);
  if (found == tables().registrations.end() || found->second.owner.has_value() != is_allocated) return false;
  Registration registration = std::move(tables().registrations.extract(found).mapped());
  const bool is_last = std::none_of(tables().registrations.begin(), tables().registrations.end(),
                                    [&](const auto& other) { return other.second.buffer == registration.buffer; });
  lock.unlock();
  for (Stopwatch waited; is_last && registration.buffer.use_count() > 1 && waited.lap() < call_patience;)
    std::this_thread::sleep_for(200us);
  if (registration.buffer.use_count() == 1) {
    const std::weak_ptr<void> lease = std::exchange(registration.buffer, nullptr)->lease();
    for (Stopwatch waited; !lease.expired() && waited.lap() < unmap_patience;) std::this_thread::sleep_for(50us);
  }
  if (registration.owner) registration.owner->release(memory);
  return true;
}

}  // namespace

SharedBuffer::SharedBuffer(const Device& device, const Allocation& allocation)
    : region_{MemoryRegistry::instance().new_id(), allocation.base, allocation.bytes},
      share_(device.share(allocation)),
      lease_(std::make_shared<bool>()) {
  if (!MemoryRegistry::instance().wants_dmabufs) return;
  if (const auto file = device.export_dmabuf(allocation)) {
    dmabuf_ = Descriptor(file->first);
    region_.file = dmabuf_.get();
    region_.file_offset = file->second;
  }
}

BufferHold SharedBuffer::find(const Allocation& allocation) {
  const std::lock_guard lock(tables().mutex);
  const auto found = tables().buffers.find({allocation.base, allocation.id});
  return found == tables().buffers.end() ? nullptr : found->second.lock();
}

BufferHold SharedBuffer::obtain(const Device& device, const Allocation& allocation) {
  if (BufferHold known = find(allocation)) return known;
  // The last hold may be a progress thread's, and a plugin may call the GPU runtime to deregister.
  BufferHold made(new SharedBuffer(device, allocation), [](const SharedBuffer* buffer) {
    later([buffer] {
      MemoryRegistry::instance().announce_end(std::unique_ptr<const SharedBuffer>(buffer)->region().id);
    });
  });
  const std::lock_guard lock(tables().mutex);
  std::erase_if(tables().buffers, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const SharedBuffer>& entry = tables().buffers[{allocation.base, allocation.id}];
  if (BufferHold rival = entry.lock()) return rival;
  entry = made;
  return made;
}

void* allocate_shared(const Device& device, size_t bytes) {
  std::byte* memory = device.allocate(bytes, false);
  try {
    add(memory, {SharedBuffer::obtain(device, device.locate(memory)), device});
  } catch (...) {
    device.release(memory);
    throw;
  }
  return memory;
}

void register_shared(const Device& device, void* memory, size_t bytes) {
  const Allocation allocation = device.locate(memory);
  if (allocation.kind == Allocation::Kind::mapped) return add(memory, {});
  if (allocation.kind == Allocation::Kind::foreign || allocation.ordinal != device.gpu().ordinal) {
    fail(TUTTI_ERROR_ARGUMENT,
         "tutti_device_register: {} is not memory of {}, the current device. Select its device, or use "
         "tutti_mem_register for host memory.",
         memory, device.name());
  }
  if (const auto rest = static_cast<size_t>(allocation.base + allocation.bytes - static_cast<std::byte*>(memory));
      bytes > rest) {
    fail(TUTTI_ERROR_ARGUMENT, "tutti_device_register: the allocation has {} bytes from {} on, not {}. Check the size.",
         rest, memory, bytes);
  }
  add(memory, {SharedBuffer::obtain(device, allocation)});
}

bool free_shared(void* memory) { return remove(memory, true); }
bool deregister_shared(void* memory) { return remove(memory, false); }

}  // namespace tutti::device
