#include "memory.h"

#include "diagnosis.h"

namespace tutti::ib {
namespace {

// A flush reads the memory back.
constexpr int device_access = writable | IBV_ACCESS_REMOTE_READ;

}  // namespace

Owned<ibv_mr> register_host_memory(const Port& port, const void* data, size_t bytes, int access) {
  Owned<ibv_mr> region(ibv_reg_mr(port.domain(), const_cast<void*>(data), bytes, access));
  if (!region) throw Failure(port.name() + ": " + explain_registration(errno, bytes));
  return region;
}

Memory::Memory(const Ports& ports, void* data, size_t bytes, uint32_t kind, int dmabuf_fd, uint64_t dmabuf_offset)
    : start_(reinterpret_cast<uintptr_t>(data)), bytes_(bytes), kind_(kind) {
  for (const auto& port : ports) {
    if (kind == TUTTI_NET_MEMORY_HOST) {
      regions_.push_back(register_host_memory(*port, data, bytes, writable));
    } else if (kind == TUTTI_NET_MEMORY_DEVICE) {
      regions_.push_back(port->own(ibv_reg_mr(port->domain(), data, bytes, device_access),
                                   "register GPU memory, which needs a peer memory module such as nvidia-peermem"));
    } else if (kind == TUTTI_NET_MEMORY_DMABUF) {
      regions_.push_back(
          port->own(ibv_reg_dmabuf_mr(port->domain(), dmabuf_offset, bytes, start_, dmabuf_fd, device_access),
                    "register a dma-buf, which needs Linux 5.12 and a driver that takes one"));
    } else {
      throw Failure(std::to_string(kind) + " is not one of the TUTTI_NET_MEMORY_* kinds");
    }
  }
}

void Memory::require_within(const void* data, size_t bytes) const {
  const size_t offset = reinterpret_cast<uintptr_t>(data) - start_;
  if (bytes == 0 || (offset <= bytes_ && bytes <= bytes_ - offset)) return;
  throw Failure("a payload of " + std::to_string(bytes) + " bytes lies outside the registration given with it");
}

const ibv_mr& Memory::on(const Port& port) const {
  for (const Owned<ibv_mr>& region : regions_) {
    if (region->pd == port.domain()) return *region;
  }
  throw Failure("the memory was registered with another endpoint");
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
  if (memory_) return memory_->on(port);
  Owned<ibv_mr>& region = passing_regions_[rail];
  if (!region) region = register_host_memory(port, data_, bytes_, access_);
  return *region;
}

}  // namespace tutti::ib
