// What libtutti-device-<backend>.so exports. A module comes from the same build as libtutti, which links no GPU
// runtime itself.
//
// Any thread may call, also while it or another captures a graph; the proxy and the control thread never do. A function
// that can fail returns null or the reason, as text that stays valid. None but `select` changes the thread's current
// device. `synchronize` waits for the application's kernels, and so do `release` and `detach` unless the memory is
// virtual. `launch`, `clear` and `transfer` may wait behind them, where streams share a hardware queue.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "gpu/launches.h"

namespace tutti::device {

inline constexpr const char* module_symbol = "tutti_device_module";
// It also covers the layouts in kernels/gpu.
inline constexpr uint32_t module_version = 6;

struct Gpu {
  int ordinal = 0;
  uint32_t multiprocessors = 0;        // Each holds one block of any kernel.
  std::array<uint8_t, 16> identity{};  // The same in every process, whatever its ordinal there.
  std::array<char, 32> pci_address{};  // Such as "0000:3b:00.0", or empty.
  bool has_virtual_memory = false;     // `allocate` gives it.
  bool has_graph_hooks = false;
  bool orders_replays = false;  // Else an Order holds only among direct launches, and within one graph.
};

// What an address lies in.
struct Allocation {
  enum class Kind : uint8_t {
    foreign,  // No kernel can reach it.
    mapped,   // Pinned or managed memory, which every GPU reaches. The other members are not filled in.
    device,
  };
  Kind kind = Kind::foreign;
  int ordinal = 0;
  std::byte* base = nullptr;  // Of virtual memory: one physical allocation, not the whole reservation.
  size_t bytes = 0;
  uint64_t id = 0;  // Never that of another allocation of this process. 0 where the runtime gives none.
  // It is from the virtual memory API, can be shared by a descriptor, and lasts until its last mapping has ended.
  // Any other must outlast its peers' mappings, and is shared only if it came from `allocate`.
  bool is_virtual = false;
};

// Lets a rank on this host, in this process or another, map an allocation. Only the module reads it.
using Share = std::array<uint8_t, 128>;

// Launches with the same Order run one at a time, on whichever streams: in the order in which they, or the graphs that
// hold them, were launched. One thread at a time may launch with it.
struct Order;

struct ModuleTable {
  uint32_t version;

  // Takes the thread's current device.
  const char* (*open)(Gpu* out);
  const char* (*select)(int ordinal);
  // Before the first launch, since a lazy load could wait for a kernel that is itself waiting.
  const char* (*load_kernels)(const Gpu& gpu);

  // `is_polled`: kernels of several GPUs wait on it while they run.
  const char* (*allocate)(const Gpu& gpu, size_t bytes, bool is_polled, void** out);
  void (*release)(const Gpu& gpu, void* memory);
  // Waits for the work that all of the GPU's streams have now, as freeing plain memory does.
  void (*await_kernels)(const Gpu& gpu);
  // Makes whole pages of host memory visible to kernels for good, at the address in `out`.
  const char* (*pin)(const Gpu& gpu, void* host, size_t bytes, void** out);
  // They return when they are done. Either side of a transfer may be host memory, or a peer's that is attached.
  const char* (*clear)(const Gpu& gpu, void* memory, size_t bytes);
  const char* (*transfer)(const Gpu& gpu, void* to, const void* from, size_t bytes);
  Allocation (*locate)(const Gpu& gpu, const void* address);

  // For virtual memory it also gives a new descriptor, which the caller owns; else -1.
  const char* (*share)(const Gpu& gpu, const Allocation& allocation, Share* out, int* descriptor);
  // Gives the allocation's base as `gpu` sees it. An allocation may be attached several times. The descriptor is the
  // share's, and may be closed afterwards. Virtual memory gets a mapping of its own, in its owner's process too.
  const char* (*attach)(const Gpu& gpu, const Share& share, int descriptor, void** out);
  void (*detach)(const Gpu& gpu, const Share& share, void* view);
  // A descriptor that the caller owns, and where in it the allocation starts.
  const char* (*export_dmabuf)(const Gpu& gpu, const Allocation& allocation, int* descriptor, uint64_t* offset);

  const char* (*create_order)(const Gpu& gpu, Order** out);
  // Its graphs are gone. Its direct launches need not have ended.
  void (*destroy_order)(const Gpu& gpu, Order* order);
  // Blocks have block_threads threads. The argument is copied. `order` may be null.
  const char* (*launch)(const Gpu& gpu, void* stream, uint32_t blocks, const kernels::gpu::Argument& argument,
                        Order* order);
  const char* (*is_capturing)(const Gpu& gpu, void* stream, bool* out);
  // Of a stream that is being captured. Streams have the same id exactly if their work goes into the same graph.
  const char* (*capture_id)(const Gpu& gpu, void* stream, uint64_t* out);
  // With has_graph_hooks: calls `ended` once the graph being captured, its copies and their replays are all gone. That
  // happens on a driver's thread, where it may neither block nor call the module. After a failure it is never called.
  const char* (*on_graph_end)(const Gpu& gpu, void* stream, void (*ended)(void* user), void* user);
  const char* (*is_idle)(const Gpu& gpu, void* stream, bool* out);
  const char* (*synchronize)(const Gpu& gpu, void* stream);
};

}  // namespace tutti::device
