// For the staged path and the set-up of GPUs, whose threads block in a call.
#pragma once

#include "engine/turn.h"

namespace tutti {

class TransferWaiter {
 public:
  TransferWaiter(Monitor& monitor, Runner runner)
      : monitor_(monitor), runner_(runner), waiter_(monitor.progress, runner) {}

  void note_progress() {
    waiter_.note_progress();
    patience_.reset();
  }
  // After a sweep over the transfers in which nothing moved.
  void pause(std::span<const Transfer> transfers) {
    if (!waiter_.has_spun()) return;
    patience_.look(monitor_, runner_, [&](Needs& needs) { needs.add(transfers); });
    waiter_.rest([&](WakeSources& sources) { prepare_all_to_sleep(transfers, sources); });
  }

 private:
  Monitor& monitor_;
  Runner runner_;
  Waiter waiter_;
  Patience patience_;
};

// Call it in a catch block. Fails the group with the exception being handled, frees the buffers of the unfinished
// transfers, and throws the group's first cause.
[[noreturn]] inline void give_up_now(Monitor& monitor, const Signature& call, std::span<Transfer> transfers) {
  monitor.give_up(call);
  await_own_rank(monitor, Runner::helper, [&] { return !monitor.awaits_verdict(); });
  abandon_all(transfers);
  monitor.group.throw_cause();
}

// Takes an executor of host buffers through all its steps, for the holder of the turn.
template <typename Executor>
void run_steps(Executor& executor, Turn& turn, Runner runner) {
  std::vector<Transfer>& transfers = turn.workspace.transfers;
  try {
    for (TransferWaiter waiter(turn.monitor(), runner); executor.step(); transfers.clear()) {
      for (Progress progress; (progress = advance_all(transfers)) != Progress::done; turn.group().check())
        progress == Progress::some ? waiter.note_progress() : waiter.pause(transfers);
      waiter.note_progress();
    }
  } catch (...) {
    give_up_now(turn.monitor(), turn.signature, transfers);
  }
}

}  // namespace tutti
