// A kernel's request to its proxy, as the host has read it. See gpu/status.h.
#pragma once

#include "device/pinned_words.h"
#include "engine/gpu/proxy/memory.h"
#include "engine/gpu/stamps.h"

namespace tutti {

struct KernelRequest {
  kernels::gpu::Ask ask;
  int peer;
  uint32_t channel;
  bool is_send;
  kernels::gpu::Line* answer_line;
  // Only where it begins a slice.
  Stamp stamp;
  ProxyPlace from;  // Empty unless the plugin may use the buffer in place.
  ProxyPlace to;

  size_t bytes() const { return Stamp::bytes().of(stamp.words[0]); }
  void answer(const ProxyPlace& place = {}) const {
    device::publish(*answer_line, reinterpret_cast<uint64_t>(place.for_kernel), kernels::gpu::answer_flag);
  }
};

}  // namespace tutti
