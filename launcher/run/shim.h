// What a launcher starts for each rank. It is two processes above the program. The front is the one that the launcher
// knows: it passes signals on, tags output and reports the rank's death. The keeper has a session of its own, so it
// outlives a SIGKILL to the front's process group, and can still end everything that the program started. Slurm signals
// and ends all the processes of a task by itself, so there they stay in one group, and pass nothing on.
#pragma once

#include <functional>

#include "../process.h"
#include "messages.h"
#include "support/environment.h"

namespace tutti::launcher {

// The front. Returns the program's exit code.
int run_shim(const Orders& orders);

inline bool respawns(const Orders& orders) { return !orders.tracker.empty() && !variable("TUTTI_RESPAWN").empty(); }

// Under --respawn.
struct Succession {
  std::optional<int> last_failure;  // The wait status of the process that this one replaces.
  Pipe next;                        // The keeper writes the same here, where the program is to start again.
};

// The keeper, in a child of the front. `lifeline` ends when the front does. `redirect` runs in the program's process.
int keep_program(const Orders& orders, int rank, const Signals& signals, const Descriptor& lifeline,
                 const Succession& succession, const std::function<void()>& redirect);

// Tells `tutti run`.
void notify(const Orders& orders, int rank, Notice::Event event, int wait_status = 0);

struct Identity {
  int rank = 0;
  int local_rank = 0;
  int local_size = 1;
  int gpu = 0;  // Counts modulo the visible GPUs.
};

// Reads it from the launcher's variables, and sets those that the program expects.
Identity assume_identity(const Orders& orders);

// Keeps this process and its children to the CPUs near the rank's GPU or adapter, where there is such a choice.
// That GPU is the visible one whose number is DEVICE_ID, or else LOCAL_RANK.
void bind_near_devices(const Identity& identity);

// Where a rank's output goes within Orders::output_folder. `suffix` is "out" or "err".
inline std::string output_file(const Orders& orders, int rank, const char* suffix) {
  return fmt::format("{}/rank-{}.{}", orders.output_folder, rank, suffix);
}

}  // namespace tutti::launcher
