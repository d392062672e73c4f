// How a signal for `tutti run` reaches the ranks. Each launcher passes on only some signals, and changes others. So it
// runs in a process group of its own, where it gets only those that are sent here.
//
// A pause misses ranks that have not started. A job in Slurm's queue starts in its turn, and an Open MPI 4 that is
// still reaching its hosts ends the job.
#pragma once

#include "job.h"

namespace tutti::launcher {

class Signalling {
 public:
  explicit Signalling(const Job& job) : job_(job) {}

  // `child` is the launcher, or a local rank. Asks the ranks to end.
  void stop(pid_t child, const Signal& signal) const;
  // SIGUSR1 or SIGUSR2. False where the launcher cannot.
  bool pass_on(pid_t child, int number) const;

  void pause(pid_t child, const Signal& signal) const;
  void resume(pid_t child) const;

 private:
  LauncherKind kind() const { return job_.orders.launcher; }

  const Job& job_;
};

// Such a launcher can mix up a pause and its end if they come close together, so the ranks report their pause.
inline bool confirms_pause(LauncherKind launcher) {
  return launcher != LauncherKind::local && launcher != LauncherKind::slurm;
}

// For the shim: what a signal from its launcher stands for.
int meaning_of_signal(LauncherKind launcher, int number);

}  // namespace tutti::launcher
