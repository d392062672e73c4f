// What all of a rank's groups share. The context owns it, and it outlives them.
#pragma once

#include <optional>

#include "health/health.h"
#include "link/mesh.h"
#include "peers/control.h"
#include "plan/tuning.h"
#include "support/buffer_pool.h"

namespace tutti {

class RankGpu;
class Watchdog;

struct Services {
  const Log& log;
  const Roster& roster;
  Control& control;
  Mesh& mesh;
  Health& health;
  Watchdog& watchdog;
  RankGpu& gpu;

  // The same on every rank.
  plan::Machine machine;
  plan::TuningTable tuning;
  std::optional<plan::Algorithm> forced_algorithm;
  bool reproducible = false;
  Duration timeout{};

  // Whether a thread has a core to itself, and so may spin: the caller's, and a second one beside it.
  bool caller_may_spin = false;
  bool helper_may_spin = false;
  // Stretches the intervals at which a wait is looked into. Above 1 only where so many ranks share a core that looking
  // would leave it no time for work.
  int slowness = 1;

  std::atomic<bool> has_lacked_a_board{false};
  BufferPool scratch{plan::scratch_limit_bytes};
};

}  // namespace tutti
