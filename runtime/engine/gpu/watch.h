// Reads what a group's kernels write on their status page, on the control thread. It turns their faults into the
// group's failure, that failure into the abort flag, and their long waits into stalls for the watchdog. It also
// keeps the counters of the calls on the GPU.
//
// The watchdog sees the collectives as a group of their own, named like "world (GPU)".
#pragma once

#include "engine/gpu/counting.h"
#include "engine/gpu/launcher.h"
#include "engine/gpu/peer_routes.h"

namespace tutti {

class GpuWatch final : RankGpu::Listener {
 public:
  GpuWatch(Communicator& communicator, GroupMemory& memory, KernelLauncher& launcher, PeerRoutes& routes,
           const GroupProxy& proxy);
  ~GpuWatch() override;
  GpuWatch(const GpuWatch&) = delete;
  GpuWatch& operator=(const GpuWatch&) = delete;

  // On the thread that finalizes, once the kernels have ended.
  void confirm_last_call(Duration patience);

  // For a collective of a group of one, whose kernel counts nothing.
  void count_alone(const kernels::gpu::CallCount& count) {
    const std::lock_guard lock(alone_mutex_);
    lane_.counters.of(static_cast<CallKind>(count.kind)).count(count.bytes);
  }

  // Whom a wait for the network's reduction counts as a wait for.
  std::atomic<int> next_leader{TUTTI_NO_RANK};

 private:
  // What is known of a time without progress.
  struct Wait {
    explicit Wait(uint64_t own_fingerprint) : fingerprint(own_fingerprint) {}

    uint64_t fingerprint;
    Stopwatch stopwatch;
    Duration next_question{};
    std::optional<Duration> gone_since;
    std::optional<Health::Counted> busy;
    std::optional<Health::StallNote> stall;
    std::optional<Timeline::KernelWait> in_timeline;
  };
  // A collective as its kernel logged it.
  struct Logged {
    Signature call;
    uint64_t position;
    uint64_t refusals;
  };
  // The waits of a collective, or of the transfers in one direction to one peer.
  struct Waiting {
    std::vector<Needs::Peer> peers;
    uint64_t fingerprint = 0;
  };

  void look() override;
  void count_calls() override;
  void on_route_note(int world_rank, RouteNote note) override;
  // A stalled peer has said how many calls of each kind came before its own.
  void on_position(int world_rank, Reader& body) override;

  void copy_log();
  void look_for_faults();
  void explain(const Disagreement& disagreement);
  void look_for_waits(bool has_work_left);
  Waiting read_waits(int peer, bool is_send, uint32_t first_channel, uint32_t channels) const;
  void charge_waits(const Waiting& collective);
  void follow_collective(const Waiting& waiting);
  void follow_transfers(int peer, bool is_send, Waiting waiting);
  void follow(Wait& wait, const GroupState& lane, const Signature& call, const Waiting& waiting);
  void pass_on_failure();
  int rank_of(int world_rank) const;

  Communicator& communicator_;
  GroupMemory& memory_;
  kernels::gpu::StatusPage& status_;
  KernelLauncher& launcher_;
  PeerRoutes& routes_;
  const GroupProxy& proxy_;
  GroupState lane_;
  SumsReader sums_{status_, lane_.counters};
  std::mutex alone_mutex_;
  Stopwatch watching_;
  Duration charged_until_{};

  Logged latest_{};
  std::optional<Stopwatch> since_mismatch_;
  std::optional<Wait> collective_wait_;
  std::map<std::pair<int, bool>, std::optional<Wait>> transfer_waits_;
  std::optional<Wait> start_wait_;  // For a kernel to start.
};

}  // namespace tutti
