#include "signalling.h"

#include <csignal>

#include "slurm.h"

namespace tutti::launcher {
namespace {

// MPICH's launcher passes on neither SIGTSTP nor SIGCONT. Where both of these are pending, the pause is read first.
constexpr int mpich_pause = SIGQUIT;
constexpr int mpich_resume = SIGALRM;

}  // namespace

void Signalling::stop(pid_t child, const Signal& signal) const {
  if (kind() == LauncherKind::local) {
    if (!signal.is_from_terminal) kill(child, signal.number);
  } else if (kind() == LauncherKind::slurm) {
    // srun answers SIGINT with a status line, and SIGTERM by killing its tasks.
    if (!signal_slurm_step(job_.launcher_path, child, signal.number)) kill(child, SIGTERM);
  } else {
    kill(child, signal.number == SIGINT ? SIGINT : SIGTERM);
  }
}

bool Signalling::pass_on(pid_t child, int number) const {
  if (kind() == LauncherKind::mpich && number == SIGUSR2) return false;
  kill(child, number);
  return true;
}

void Signalling::pause(pid_t child, const Signal& signal) const {
  if (kind() == LauncherKind::slurm) {
    // srun itself runs on. Slurm drops a queued job whose srun does not answer when its turn comes.
    signal_slurm_step(job_.launcher_path, child, SIGSTOP);
  } else if (kind() != LauncherKind::local || !signal.is_from_terminal) {
    kill(child, kind() == LauncherKind::mpich ? mpich_pause : SIGTSTP);
  }
}

void Signalling::resume(pid_t child) const {
  if (kind() == LauncherKind::slurm) {
    signal_slurm_step(job_.launcher_path, child, SIGCONT);
  } else {
    kill(child, kind() == LauncherKind::mpich ? mpich_resume : SIGCONT);
  }
}

int meaning_of_signal(LauncherKind launcher, int number) {
  if (launcher != LauncherKind::mpich) return number;
  return number == mpich_pause ? SIGTSTP : number == mpich_resume ? SIGCONT : number;
}

}  // namespace tutti::launcher
