// What libtutti-device-<backend>.so exports. A module comes from the same build as libtutti, which links no GPU
// runtime itself.
//
// Any of the application's threads may call; the progress thread never does. A function that can fail returns null or
// the reason, as text that stays valid. None changes the thread's current device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/mailbox.h"

namespace tutti::device {

inline constexpr const char* module_symbol = "tutti_device_module";
// It also covers the layout of the mailbox.
inline constexpr uint32_t module_version = 1;

struct Gpu {
  int ordinal = 0;
  uint32_t blocks = 0;  // Of every launch: from 1 to kMaxBlocks, and few enough to be resident at once.
};

struct ModuleTable {
  uint32_t version;

  // Takes the thread's current device.
  const char* (*open)(Gpu* out);
  // Before the first launch, since a lazy load could wait for a kernel that is itself waiting.
  const char* (*load_kernel)(Gpu gpu);

  // Device memory, filled with zeros.
  const char* (*allocate)(Gpu gpu, size_t bytes, void** out);
  void (*release)(Gpu gpu, void* memory);
  // Makes whole pages of host memory visible to kernels, at the address in `out`.
  const char* (*pin)(Gpu gpu, void* host, size_t bytes, void** out);
  void (*unpin)(Gpu gpu, void* host);
  bool (*can_reach)(Gpu gpu, const void* address);

  const char* (*launch)(Gpu gpu, void* stream, kernels::gpu::Launch launch);
  const char* (*is_capturing)(Gpu gpu, void* stream, bool* out);
  const char* (*is_idle)(Gpu gpu, void* stream, bool* out);
  const char* (*synchronize)(Gpu gpu, void* stream);
};

}  // namespace tutti::device
