// How a signal for `tutti run` reaches the ranks. Each launcher passes on only some signals, and changes others.
#pragma once

#include "job.h"

namespace tutti::launcher {

class Signalling {
 public:
  explicit Signalling(const Job& job) : job_(job) {}

  // A launcher would end the job on the SIGHUP that nohup ignores, so there it needs a session of its own.
  bool detaches_children() const;

  // `child` is the launcher, or a local rank. Asks the ranks to end.
  void stop(pid_t child, const Signal& signal) const;
  // SIGUSR1 or SIGUSR2. False where the launcher cannot.
  bool pass_on(pid_t child, int number) const;

  void pause(pid_t child, const Signal& signal) const;
  void resume(pid_t child) const;

 private:
  LauncherKind kind() const { return job_.orders.launcher; }
  bool has_reached_children(const Signal& signal) const { return signal.is_from_terminal && !detaches_children(); }

  const Job& job_;
};

// Such a launcher runs on until the ranks have reported their pause. It must then be stopped, or it would read what is
// typed for the shell.
inline bool confirms_pause(LauncherKind launcher) {
  return launcher != LauncherKind::local && launcher != LauncherKind::slurm;
}

// For the shim: what a signal from its launcher stands for.
int meaning_of_signal(LauncherKind launcher, int number);

}  // namespace tutti::launcher
