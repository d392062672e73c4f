// Reads what a fused group's kernels write on their status page, on the control thread. It turns their faults into the
// group's failure, that failure into the abort flag, and their long waits into stalls for the watchdog.
//
// The watchdog sees the fused calls as a group of their own, named like "world (GPU)".
#pragma once

#include "engine/gpu/fused_group.h"

namespace tutti {

class FusedWatch {
 public:
  // `has_graphs` says whether any call of the group was ever captured.
  FusedWatch(Communicator& communicator, FusedGroup& fused, const std::atomic<bool>& has_graphs);
  ~FusedWatch();
  FusedWatch(const FusedWatch&) = delete;
  FusedWatch& operator=(const FusedWatch&) = delete;

  void look();
  // A stalled peer has said how many calls of each kind came before its own.
  void on_position(int from, Reader& body);

 private:
  // What is known of a time without progress.
  struct Wait {
    explicit Wait(uint64_t waits) : fingerprint(waits) {}
    uint64_t fingerprint;
    Stopwatch stopwatch;
    Duration next_question{};
    std::optional<Duration> gone_since;
    std::optional<Health::Counted> busy;
    std::optional<Health::StallNote> stall;
  };

  void look_for_faults();
  void look_for_waits();
  void follow_stall(Wait& wait, const std::vector<int>& peers, Duration waited);
  void pass_on_failure();

  Communicator& communicator_;
  FusedGroup& fused_;
  const std::atomic<bool>& has_graphs_;
  GroupState lane_;
  uint64_t call_number_ = 0;
  uint64_t logged_number_ = 0;
  std::optional<Wait> wait_;
};

}  // namespace tutti
