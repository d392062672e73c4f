#include "signalling.h"

#include <csignal>

#include "slurm.h"

namespace tutti::launcher {
namespace {

// MPICH's launcher passes on neither SIGTSTP nor SIGCONT. Where both of these are pending, the pause is read first.
constexpr int mpich_pause = SIGQUIT;
constexpr int mpich_resume = SIGALRM;

}  // namespace

bool Signalling::detaches_children() const { return kind() != LauncherKind::local && ignores_hangup(); }

void Signalling::stop(pid_t child, const Signal& signal) const {
  if (kind() == LauncherKind::slurm) {
    // srun answers SIGINT with a status line, and SIGTERM by killing its tasks.
    if (!signal_slurm_step(job_.launcher_path, child, signal.number)) kill(child, SIGTERM);
  } else if (!has_reached_children(signal) || meaning_of_signal(kind(), signal.number) != signal.number) {
    // Only once, since mpirun answers a second signal by leaving at once.
    kill(child, kind() == LauncherKind::local ? signal.number : SIGTERM);
  }
}

bool Signalling::pass_on(pid_t child, int number) const {
  if (kind() == LauncherKind::mpich && number == SIGUSR2) return false;
  kill(child, number);
  return true;
}

void Signalling::pause(pid_t child, const Signal& signal) const {
  if (kind() == LauncherKind::mpich) {
    kill(child, SIGCONT);
    kill(child, mpich_pause);
  } else if (kind() == LauncherKind::slurm) {
    kill(child, SIGSTOP);
    signal_slurm_step(job_.launcher_path, child, SIGSTOP);
  } else if (!has_reached_children(signal)) {
    kill(child, SIGTSTP);
  }
}

void Signalling::resume(pid_t child) const {
  kill(child, SIGCONT);
  if (kind() == LauncherKind::mpich) kill(child, mpich_resume);
  if (kind() == LauncherKind::slurm) signal_slurm_step(job_.launcher_path, child, SIGCONT);
}

int meaning_of_signal(LauncherKind launcher, int number) {
  if (launcher != LauncherKind::mpich) return number;
  return number == mpich_pause ? SIGTSTP : number == mpich_resume ? SIGCONT : number;
}

}  // namespace tutti::launcher
