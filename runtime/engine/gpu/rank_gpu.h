// What all of a rank's groups share on its GPU. Any thread may call. The control thread ends before it does.
#pragma once

#include <map>

#include "engine/gpu/peer_views.h"
#include "engine/gpu/proxy/thread.h"
#include "link/mesh.h"

namespace tutti {

struct GpuSettings {
  bool uses_peers;
  bool uses_peers_without_shm;
  bool uses_network;
  bool has_net_speed;  // It was given, and counts for more than the adapters' word.
  uint32_t most_blocks;
};

// What two members tell each other to find the way between their GPUs.
struct RouteNote {
  enum class Say : uint8_t { offer, mapped, unmapped, hello };

  Say say;
  // Of an offer.
  std::array<char, 32> pci_address{};
  device::Export inboxes;
};

class RankGpu {
 public:
  // A group's side. It is called under one lock, between add() and remove(), and mostly by the control thread.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void look() = 0;
    virtual void count_calls() = 0;
    virtual void on_route_note(int world_rank, RouteNote note) = 0;
    virtual void on_position(int world_rank, Reader& body) = 0;
  };

  // Before the control thread starts.
  RankGpu(Control& control, Mesh& mesh, const Settings& settings, const Log& log, bool has_spare_core);
  ~RankGpu() { --ranks_in_process_; }
  RankGpu(const RankGpu&) = delete;
  RankGpu& operator=(const RankGpu&) = delete;

  static uint32_t ranks_in_process() { return ranks_in_process_; }

  const GpuSettings& settings() const { return settings_; }
  PeerViews& views() { return views_; }
  ProxyThread& proxy_thread() { return proxy_thread_; }
  // Null where no plugin is to use GPU memory.
  net::Transport* network() const { return settings_.uses_network ? mesh_.network() : nullptr; }

  // The first device becomes the rank's. Any other is an argument error, whose text lacks the call's name.
  void bind(const device::Device& device);
  // After that. It has devices wherever there is a plugin.
  const topology::GpuSeat& seat() const { return seat_; }

  void tell(int world_rank, uint64_t group_id, RouteNote note);
  // The notes that came earlier are handed over first, on this thread.
  void add(uint64_t group_id, Listener& listener);
  void remove(uint64_t group_id);
  // Has the counters of a group take in the kernels that have ended since the last look.
  void count_calls(uint64_t group_id);
  // The group is gone, whether or not it used the GPU.
  void forget(uint64_t group_id) noexcept;

 private:
  void take_seat(const device::Device& device);
  void on_route_note(int world_rank, Reader& body, Descriptor descriptor);
  Instant do_chores();

  inline static std::atomic<uint32_t> ranks_in_process_{0};

  Control& control_;
  Mesh& mesh_;
  const Log& log_;
  GpuSettings settings_;
  PeerViews views_;
  ProxyThread proxy_thread_;
  std::once_flag is_bound_;
  std::optional<device::Device> device_;
  topology::GpuSeat seat_;

  std::mutex mutex_;
  std::map<uint64_t, Listener*> listeners_;
  std::multimap<uint64_t, std::pair<int, RouteNote>> early_notes_;
  RetiredChannels forgotten_;
  Instant next_look_{};
};

}  // namespace tutti
