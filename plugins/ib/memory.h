// Registered memory. Nothing is cached by address, so no registration can outlive its pages unnoticed.
//
// On-demand paging is not used. Payloads have relaxed PCI ordering, since nothing reads them before their completion,
// but the ring does not. GPU memory is registered on the GPU's own adapters, and under TUTTI_CROSS_NIC=0 on all of
// their kind. A flush reads one byte back through each.
#pragma once

#include <array>
#include <mutex>
#include <span>

#include "port.h"

namespace tutti::ib {

constexpr int writable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

Owned<ibv_mr> register_host_memory(const Port& port, const void* data, size_t bytes, int access);

// What register_memory makes: one buffer, on the ports that use it. Any thread may call.
class Memory {
 public:
  // Host memory, which each port registers when it first needs it.
  Memory(const tutti_net_host_t& host, const Ports& ports, void* data, size_t bytes);
  // GPU memory. That is registered at once, since doing so may wait for a kernel, and the descriptor does not stay.
  Memory(std::span<const Port* const> ports, void* data, size_t bytes, uint32_t kind, int dmabuf_fd,
         uint64_t dmabuf_offset);

  // The CPU must not touch such memory.
  bool is_on_device() const { return host_ == nullptr; }
  void require_within(const void* data, size_t bytes) const;
  // Null only for host memory that the port has refused.
  const ibv_mr* on(const Port& port) const;

 private:
  struct Region {
    const Port* port = nullptr;
    std::once_flag is_tried;
    Owned<ibv_mr> made;
  };

  const tutti_net_host_t* host_ = nullptr;
  void* data_;
  size_t bytes_;
  mutable std::vector<Region> regions_;
};

// A payload during one request. Without a Memory that serves, it is registered on each rail that asks, until it is
// reset.
class Payload {
 public:
  void assign(const void* data, size_t bytes, const Memory* memory, int access);
  void reset();

  uintptr_t address() const { return reinterpret_cast<uintptr_t>(data_); }
  size_t bytes() const { return bytes_; }
  const ibv_mr& region(size_t rail, const Port& port);

 private:
  const void* data_ = nullptr;
  size_t bytes_ = 0;
  const Memory* memory_ = nullptr;
  int access_ = 0;
  std::array<Owned<ibv_mr>, max_rails> passing_regions_;
};

}  // namespace tutti::ib
