// What a rank's groups are built from. The context owns it, and it outlives them. The parts of a group get only what
// they need of it.
#pragma once

#include "engine/p2p/directory.h"
#include "engine/plan_cache.h"
#include "health/health.h"
#include "support/buffer_pool.h"

namespace tutti {

class Meter;
class RankGpu;
class Watchdog;

struct Services {
  const Log& log;
  const Roster& roster;
  Control& control;
  Mesh& mesh;
  Health& health;
  Meter& meter;
  Watchdog& watchdog;
  RankGpu& gpu;
  ProgressThread& progress;
  MailboxDirectory& mailboxes;
  Planning planning;
  BufferPool scratch{plan::scratch_limit_bytes};
};

}  // namespace tutti
