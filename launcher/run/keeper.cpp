// The keeper of the shim: runs the program, reports its failure, and lets none of its descendants outlive it.
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <csignal>

#include "shim.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

constexpr Duration time_to_stop = 5s;
constexpr Duration time_for_leftovers = 500ms;

class Keeper {
 public:
  Keeper(const Signals& signals, const Descriptor& lifeline, int report_fd, pid_t program)
      : signals_(signals), lifeline_(lifeline.get()), report_fd_(report_fd), program_(program) {}

  int await_program() {
    std::optional<int> wait_status;
    for (;;) {
      // Before the signals: a program that has ended by itself has failed, even if the launcher now says stop.
      reap_children([&](pid_t child, int status) {
        if (child == program_) wait_status = status;
      });
      if (wait_status) return *wait_status;
      if (const std::optional<Signal> signal = signals_.next()) {
        pass_on(*signal);
      } else if (is_abandoned() || (deadline_ && Clock::now() >= *deadline_)) {
        return kill_program();
      } else {
        wait();
      }
    }
  }

  bool was_stopped() const { return deadline_.has_value(); }

  void end_leftovers() {
    deadline_ = Clock::now() + time_for_leftovers;
    if (reap_children()) {
      kill(-program_, SIGTERM);
      signal_children(SIGTERM);
    }
    while (reap_children() && !is_abandoned() && Clock::now() < *deadline_) {
      if (!signals_.next()) wait();
    }
    kill_descendants();
  }

 private:
  // The front or the launcher is dead, so nobody will wait for a tidy end.
  bool is_abandoned() const { return has_lost_other_end(lifeline_) || has_lost_other_end(report_fd_); }

  void wait() const {
    pollfd watched[] = {{signals_.fd(), POLLIN}, {lifeline_, 0}, {report_fd_, 0}};
    poll(watched, std::size(watched), deadline_ ? 50 : -1);
  }

  void pass_on(const Signal& signal) {
    if (signal.asks_to_stop()) {
      // One Ctrl-C can come by several ways, and a second signal would interrupt the program's clean-up.
      if (deadline_) return;
      deadline_ = Clock::now() + time_to_stop;
      kill(-program_, signal.number);
      kill(-program_, SIGCONT);
    } else if (signal.number == SIGUSR1 || signal.number == SIGUSR2) {
      kill(program_, signal.number);
    } else if (signal.number == SIGTSTP || signal.number == SIGCONT) {
      kill(-program_, signal.number);
    }
  }

  int kill_program() {
    deadline_ = Clock::now();
    kill(-program_, SIGKILL);
    kill(program_, SIGKILL);
    int status = 0;
    waitpid(program_, &status, 0);
    return status;
  }

  const Signals& signals_;
  int lifeline_;
  int report_fd_;
  pid_t program_;
  std::optional<Instant> deadline_;
};

}  // namespace

void report_failure(const Orders& orders, int rank, int wait_status) {
  const Failure failure{rank, wait_status, Duration(Clock::now().time_since_epoch()).count(), host_name()};
  // Behind unread output the line could be cut in two by the launcher's buffer, and mixed with that of other ranks.
  int unread = 0;
  for (int tries = 0; tries < 200 && orders.launcher != LauncherKind::local; ++tries) {
    if (ioctl(orders.report_fd, FIONREAD, &unread) != 0 || unread == 0) break;
    usleep(1000);
  }
  write_all(orders.report_fd, encode(failure));
}

int keep_program(const Orders& orders, int rank, const Signals& signals, const Descriptor& lifeline,
                 const std::function<void()>& redirect) {
  setsid();
  adopt_orphans();
  if (orders.report_fd != STDERR_FILENO) fcntl(orders.report_fd, F_SETFD, FD_CLOEXEC);
  const pid_t program = spawn(orders.program, SIGKILL, [&] {
    setpgid(0, 0);
    redirect();
  });
  // Both do it, so that the group exists whichever runs first.
  setpgid(program, program);
  Keeper keeper(signals, lifeline, orders.report_fd, program);
  const int wait_status = keeper.await_program();
  if (wait_status != 0 && !keeper.was_stopped()) report_failure(orders, rank, wait_status);
  keeper.end_leftovers();
  return exit_code_of(wait_status);
}

}  // namespace tutti::launcher
