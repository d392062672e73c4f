#include "memory.h"

#include <algorithm>

#include "diagnosis.h"

namespace tutti::ib {
namespace {

// Nothing looks at a payload before its completion, which the adapter orders after it. So the writes within it may
// pass each other on PCI, which some hosts need for full speed. Drivers that lack the flag ignore it.
constexpr int payload_order = IBV_ACCESS_RELAXED_ORDERING;
// A flush reads the memory back.
constexpr int device_access = writable | IBV_ACCESS_REMOTE_READ | payload_order;

}  // namespace

Owned<ibv_mr> register_host_memory(const Port& port, const void* data, size_t bytes, int access) {
  Owned<ibv_mr> region(ibv_reg_mr(port.domain(), const_cast<void*>(data), bytes, access));
  if (!region) throw Failure(port.name() + ": " + explain_registration(errno, bytes));
  return region;
}

Memory::Memory(const tutti_net_host_t& host, const Ports& ports, void* data, size_t bytes)
    : host_(&host), data_(data), bytes_(bytes), regions_(ports.size()) {
  for (size_t i = 0; i < ports.size(); ++i) regions_[i].port = ports[i].get();
}

Memory::Memory(std::span<const Port* const> ports, void* data, size_t bytes, uint32_t kind, int dmabuf_fd,
               uint64_t dmabuf_offset)
    : data_(data), bytes_(bytes), regions_(ports.size()) {
  for (size_t i = 0; i < ports.size(); ++i) {
    const Port& port = *(regions_[i].port = ports[i]);
    if (kind == TUTTI_NET_MEMORY_DEVICE) {
      regions_[i].made = port.own(ibv_reg_mr(port.domain(), data, bytes, device_access),
                                  "register GPU memory, which needs a peer memory module such as nvidia-peermem");
    } else if (kind == TUTTI_NET_MEMORY_DMABUF) {
      const auto start = reinterpret_cast<uintptr_t>(data);
      regions_[i].made =
          port.own(ibv_reg_dmabuf_mr(port.domain(), dmabuf_offset, bytes, start, dmabuf_fd, device_access),
                   "register a dma-buf, which needs Linux 5.12 and a driver that takes one");
    } else {
      throw Failure(std::to_string(kind) + " is not one of the TUTTI_NET_MEMORY_* kinds of GPU memory");
    }
  }
}

void Memory::require_within(const void* data, size_t bytes) const {
  const size_t offset = reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(data_);
  if (bytes == 0 || (offset <= bytes_ && bytes <= bytes_ - offset)) return;
  throw Failure("a payload of " + std::to_string(bytes) + " bytes lies outside the registration given with it");
}

const ibv_mr* Memory::on(const Port& port) const {
  const auto region = std::find_if(regions_.begin(), regions_.end(), [&](auto& one) { return one.port == &port; });
  if (region == regions_.end()) throw Failure("the memory is not registered for " + port.name());
  if (is_on_device()) return region->made.get();
  std::call_once(region->is_tried, [&] {
    try {
      region->made = register_host_memory(port, data_, bytes_, writable | payload_order);
    } catch (const Failure& failure) {
      plugin::note(*host_, std::string("A buffer is used unregistered, which is slower: ") + failure.what() + ".",
                   TUTTI_NET_LOG_WARN);
    }
  });
  return region->made.get();
}

void Payload::assign(const void* data, size_t bytes, const Memory* memory, int access) {
  if (memory) memory->require_within(data, bytes);
  data_ = data;
  bytes_ = bytes;
  memory_ = memory;
  access_ = access;
}

void Payload::reset() {
  for (Owned<ibv_mr>& region : passing_regions_) region.reset();
}

const ibv_mr& Payload::region(size_t rail, const Port& port) {
  if (const ibv_mr* lasting = memory_ ? memory_->on(port) : nullptr) return *lasting;
  Owned<ibv_mr>& region = passing_regions_[rail];
  if (!region) region = register_host_memory(port, data_, bytes_, access_ | payload_order);
  return *region;
}

}  // namespace tutti::ib
