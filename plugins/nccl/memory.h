// A registration of net.h serves every connection and reducer, while NCCL registers per comm. So net.h's only notes
// the range, and each comm registers it on first use. The caller keeps calls from overlapping.
//
// A dma-buf that the plugin refuses is registered by address, and a buffer that it refuses altogether fails the call.
// Beyond most_kept_dmabufs, buffers are registered by address too, or copied where the plugin takes no addresses.
#pragma once

#include <map>
#include <memory>

#include "library.h"

struct tutti_net_memory {
  void* data = nullptr;
  size_t bytes = 0;
  bool is_on_device = false;
  tutti::plugin::Descriptor dmabuf;  // The adapter's own copy, since the runtime's may be closed before first use.
  uint64_t dmabuf_offset = 0;
  std::shared_ptr<const void> dmabuf_token;  // Its owners are the registrations that keep a descriptor.
};

namespace tutti::nccl {

inline bool is_on_device(const tutti_net_memory* memory) { return memory != nullptr && memory->is_on_device; }

// A program may register thousands of buffers under `ulimit -n 1024`.
constexpr long most_kept_dmabufs = 128;

// iflush takes an int. A flush orders all earlier writes, so the end of a range stands for the whole.
constexpr size_t most_flush_bytes = 1 << 30;

// How the comms of one device register memory.
struct Registrar {
  // Device memory counts only with a call to flush it, and a dma-buf only with a call to register it.
  Registrar(const Table& its_table, const abi::MemoryCalls& its_calls, int pointer_kinds, bool can_flush);

  const Table* table;
  const abi::MemoryCalls* calls;
  uint32_t kinds = 0;  // TUTTI_NET_MEMORY_*
};

// Those of one comm. They must be cleared before it closes.
class Registrations {
 public:
  explicit Registrations(const Registrar& registrar) : registrar_(registrar) {}

  // The plugin's handle, which may well be null.
  void* of(void* comm, const tutti_net_memory& memory);
  void forget(void* comm, const tutti_net_memory* memory) noexcept;
  void clear(void* comm) noexcept;

 private:
  void* register_with(void* comm, const tutti_net_memory& memory) const;

  Registrar registrar_;
  std::map<const tutti_net_memory*, void*> handles_;
};

}  // namespace tutti::nccl
