// What all of a rank's groups share on its GPU. Any thread may call. The control thread ends before it does.
#pragma once

#include <atomic>
#include <map>

#include "engine/gpu/peer_views.h"

namespace tutti {

class FusedWatch;

struct GpuSettings {
  bool uses_peers;
  bool uses_network;
  bool uses_stream_waits;
  uint32_t most_fused_blocks;
};

class RankGpu {
 public:
  // Before the control thread starts.
  RankGpu(Control& control, const Settings& settings, const Log& log);
  ~RankGpu() { --ranks_in_process_; }
  RankGpu(const RankGpu&) = delete;
  RankGpu& operator=(const RankGpu&) = delete;

  // They may all be on one GPU.
  static uint32_t ranks_in_process() { return ranks_in_process_; }

  const GpuSettings& settings() const { return settings_; }
  PeerViews& views() { return views_; }

  // The first device becomes the rank's. Any other is an argument error, whose text lacks the call's name.
  void bind(const device::Device& device);

  // The control thread runs a watch between these two.
  void add(uint64_t group_id, FusedWatch& watch);
  void remove(uint64_t group_id);

 private:
  Instant do_chores();

  inline static std::atomic<uint32_t> ranks_in_process_{0};

  Control& control_;
  GpuSettings settings_;
  PeerViews views_;
  std::once_flag is_bound_;
  std::optional<device::Device> device_;

  std::mutex mutex_;
  std::map<uint64_t, FusedWatch*> watches_;
  Instant next_look_{};
};

}  // namespace tutti
