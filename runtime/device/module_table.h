// What libtutti-device-<backend>.so exports. A module comes from the same build as libtutti, which links no GPU
// runtime itself.
//
// Any thread may call, also while it or another captures a graph; a stream's own thread never does. A function
// that can fail returns null or the reason, as text that stays valid. None but `select` changes the thread's current
// device, and none but `release`, `detach` and `synchronize` waits for the application's kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "gpu/launches.h"

namespace tutti::device {

inline constexpr const char* module_symbol = "tutti_device_module";
// It also covers the layouts in kernels/gpu.
inline constexpr uint32_t module_version = 3;

struct Gpu {
  int ordinal = 0;
  uint32_t multiprocessors = 0;        // Each holds one block of any kernel.
  std::array<uint8_t, 16> identity{};  // The same in every process, whatever its ordinal there.
  bool has_stream_waits = false;
  bool has_graph_hooks = false;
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
  std::byte* base = nullptr;
  size_t bytes = 0;
  uint64_t id = 0;  // Never that of another allocation of this process. 0 where the runtime gives none.
};

// Lets a rank on this host, in this process or another, map an allocation. Only the module reads it.
using Share = std::array<uint8_t, 128>;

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
  // Makes whole pages of host memory visible to kernels for good, at the address in `out`.
  const char* (*pin)(const Gpu& gpu, void* host, size_t bytes, void** out);
  // They wait for their own work alone. Either side of a transfer may be host memory, or a peer's that is attached.
  const char* (*clear)(const Gpu& gpu, void* memory, size_t bytes);
  const char* (*transfer)(const Gpu& gpu, void* to, const void* from, size_t bytes);
  Allocation (*locate)(const Gpu& gpu, const void* address);

  const char* (*share)(const Gpu& gpu, const Allocation& allocation, Share* out);
  // Gives the allocation's base as `gpu` sees it. An allocation may be attached several times.
  const char* (*attach)(const Gpu& gpu, const Share& share, void** out);
  void (*detach)(const Gpu& gpu, const Share& share, void* view);
  // A descriptor that the caller owns, and where in it the allocation starts.
  const char* (*export_dmabuf)(const Gpu& gpu, const Allocation& allocation, int* descriptor, uint64_t* offset);

  // Blocks have block_threads threads. The argument is copied.
  const char* (*launch)(const Gpu& gpu, void* stream, kernels::gpu::Kernel kernel, uint32_t blocks,
                        const void* argument);
  // With has_stream_waits: holds the stream, with no kernel, until a word of pinned memory has reached the count,
  // by a comparison that wraps. It can be captured.
  const char* (*wait_for_count)(const Gpu& gpu, void* stream, const uint32_t* word, uint32_t count);
  const char* (*is_capturing)(const Gpu& gpu, void* stream, bool* out);
  // With has_graph_hooks: calls `ended` once the graph being captured, its copies and their replays are all gone. That
  // happens on a driver's thread, where it may neither block nor call the module. After a failure it is never called.
  const char* (*on_graph_end)(const Gpu& gpu, void* stream, void (*ended)(void* user), void* user);
  const char* (*is_idle)(const Gpu& gpu, void* stream, bool* out);
  const char* (*synchronize)(const Gpu& gpu, void* stream);
};

}  // namespace tutti::device
