#include "device/shared_buffer.h"

#include <algorithm>

#include "device/deferred_work.h"
#include "support/error.h"

namespace tutti::device {
namespace {

struct Registration {
  BufferHold buffer;  // Null for pinned and managed memory.
  bool is_allocated = false;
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
  const std::lock_guard lock(tables().mutex);
  const auto found = tables().registrations.find(memory);
  if (found == tables().registrations.end() || found->second.is_allocated != is_allocated) return false;
  const BufferHold buffer = std::move(tables().registrations.extract(found).mapped().buffer);
  // A call that has ended may hold it for a moment yet. Without an id, the next allocation there would pass for it.
  const auto is_same = [&](const auto& other) { return other.second.buffer == buffer; };
  const auto unnamed = buffer ? tables().buffers.find({buffer->region().data, 0}) : tables().buffers.end();
  if (unnamed != tables().buffers.end() &&
      std::none_of(tables().registrations.begin(), tables().registrations.end(), is_same))
    tables().buffers.erase(unnamed);
  return true;
}

}  // namespace

SharedBuffer::SharedBuffer(const Device& device, const Allocation& allocation, std::unique_ptr<DeviceMemory> memory)
    : device_(device),
      allocation_(allocation),
      region_{MemoryRegistry::instance().new_id(), allocation.base, allocation.bytes},
      memory_(std::move(memory)) {}

BufferHold SharedBuffer::find(const Allocation& allocation) {
  const std::lock_guard lock(tables().mutex);
  const auto found = tables().buffers.find({allocation.base, allocation.id});
  return found == tables().buffers.end() ? nullptr : found->second.lock();
}

BufferHold SharedBuffer::obtain(const Device& device, const Allocation& allocation) {
  BufferHold known = find(allocation);
  return known ? known : make(device, allocation, nullptr);
}

BufferHold SharedBuffer::allocate(const Device& device, size_t bytes, DeviceMemory::Use use) {
  auto memory = std::make_unique<DeviceMemory>(device, bytes, use);
  const Allocation allocation = memory->allocation();
  return make(device, allocation, std::move(memory));
}

BufferHold SharedBuffer::make(const Device& device, const Allocation& allocation,
                              std::unique_ptr<DeviceMemory> memory) {
  // The last hold may be the control thread's, and a plugin may call the GPU runtime to deregister.
  BufferHold made(new SharedBuffer(device, allocation, std::move(memory)), [](const SharedBuffer* buffer) {
    later([buffer] {
      const std::unique_ptr<const SharedBuffer> ended(buffer);
      MemoryRegistry::instance().announce_end(ended->region_.id);
      const std::lock_guard lock(tables().mutex);
      const auto entry = tables().buffers.find({ended->allocation_.base, ended->allocation_.id});
      if (entry != tables().buffers.end() && entry->second.expired()) tables().buffers.erase(entry);
    });
  });
  const std::lock_guard lock(tables().mutex);
  std::weak_ptr<const SharedBuffer>& entry = tables().buffers[{allocation.base, allocation.id}];
  if (BufferHold rival = entry.lock(); rival && !made->memory_) return rival;
  entry = made;
  return made;
}

Export SharedBuffer::export_to_peer() const {
  return memory_ ? memory_->export_to_peer() : export_virtual(device_, allocation_);
}

tutti_net_memory_t* SharedBuffer::registration_with(net::Transport& network) const {
  return network.registration_on_device(region_, [&] { return device_.export_dmabuf(allocation_); });
}

void* allocate_shared(const Device& device, size_t bytes) {
  const BufferHold buffer = SharedBuffer::allocate(device, bytes, DeviceMemory::Use::program);
  add(buffer->region().data, {buffer, true});
  return buffer->region().data;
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
