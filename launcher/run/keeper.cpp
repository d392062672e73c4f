// The keeper of the shim: runs the program, reports its failure, and lets none of its descendants outlive it.
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <csignal>

#include "bootstrap/lobby_visit.h"
#include "shim.h"
#include "signalling.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

constexpr Duration time_to_stop = 5s;
constexpr Duration time_for_leftovers = 500ms;
// Between Slurm's signals to the processes of one step.
constexpr Duration time_for_slurm = 1s;

// Open MPI passes SIGTSTP on as a SIGSTOP for the front's process group, which no process can catch. So a child stays
// in that group, and its parent sees it stop.
class Sentinel {
 public:
  explicit Sentinel(LauncherKind launcher) {
    if (launcher != LauncherKind::open_mpi4 && launcher != LauncherKind::open_mpi5) return;
    pid_ = start_child("a process to watch for a pause", SIGKILL, pause);
  }

  bool has_stopped() const {
    siginfo_t info{};
    return pid_ != 0 && waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG) == 0 && info.si_pid != 0;
  }

  void note_end(pid_t child) {
    if (child == pid_) pid_ = 0;
  }

  void dismiss() {
    if (pid_ != 0 && kill(pid_, SIGKILL) == 0) waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

 private:
  pid_t pid_ = 0;
};

class Keeper {
 public:
  Keeper(const Orders& orders, int rank, const Signals& signals, const Descriptor& lifeline, pid_t program)
      : orders_(orders), rank_(rank), signals_(signals), lifeline_(lifeline.get()), program_(program) {}

  int await_program(Sentinel& sentinel) {
    std::optional<int> wait_status;
    for (;;) {
      // Before the signals: a program that has ended by itself has failed, even if the launcher now says stop.
      reap_children([&](pid_t child, int status) {
        if (child == program_) wait_status = status;
        sentinel.note_end(child);
      });
      if (wait_status) return *wait_status;
      if (sentinel.has_stopped()) pass_on({SIGTSTP});
      if (const std::optional<Signal> signal = signals_.next()) {
        pass_on(*signal);
      } else if (is_abandoned() || (deadline_ && Clock::now() >= *deadline_)) {
        return kill_program();
      } else {
        wait();
      }
    }
  }

  // Gives the status that counts for the rank. A replacement that never joined does not mend a failure, nor hide it.
  int settle(int wait_status, const Succession& succession) {
    const bool may_matter = wait_status != 0 || succession.last_failure;
    const std::optional<tracker::Verdict> verdict = may_matter ? ask_for_replacement(wait_status != 0) : std::nullopt;
    const int counted = verdict && !verdict->had_joined ? succession.last_failure.value_or(wait_status) : wait_status;
    if (verdict && verdict->objection.empty()) {
      notify(orders_, rank_, Notice::Event::replaced, wait_status);
      write_all(succession.next.writer.get(), std::to_string(counted));
      return counted;
    }
    if (verdict && wait_status != 0) say_unreplaced(verdict->objection);
    if (counted != 0) report_failure(counted);
    return counted;
  }

  // Slurm may signal the program before the keeper. When it ends a step, it sends SIGCONT to all before anything else.
  // The notice does not wait for the doubt to clear, since the first failure to arrive is the one that is named.
  void report_failure(int wait_status) {
    if (is_under_slurm()) take_signals();
    if (was_stopped()) return report_stop();
    notify(orders_, rank_, Notice::Event::failed, wait_status);
    // A SIGCONT from here on may be the answer to this very failure.
    const bool was_ending = is_slurm_ending_step();
    if (!is_under_slurm() || !(was_ending || Signal{exit_code_of(wait_status) - 128}.asks_to_stop())) return;
    for (const Instant end = Clock::now() + time_for_slurm; !was_stopped() && Clock::now() < end;) {
      wait_for_any({signals_.fd()}, end);
      take_signals();
      if (!was_ending && is_slurm_ending_step()) return;
    }
    report_stop();
  }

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
  std::optional<tracker::Verdict> ask_for_replacement(bool has_failed) {
    if (!respawns(orders_)) return {};
    if (is_under_slurm()) take_signals();
    if (was_stopped() || is_abandoned() || (is_under_slurm() && is_slurm_ending_step())) return {};
    try {
      return tracker::ask_for_replacement(orders_.tracker, Settings(environ, nullptr), rank_, has_failed);
    } catch (const Error& error) {
      say_unreplaced(error.what());
      return {};
    }
  }

  void say_unreplaced(std::string_view reason) const {
    write_all(STDERR_FILENO, fmt::format("tutti run: rank {} is not replaced: {}\n", rank_, reason));
  }

  bool was_stopped() const { return deadline_.has_value(); }
  bool is_under_slurm() const { return orders_.launcher == LauncherKind::slurm; }
  bool is_slurm_ending_step() const { return continued_ && Clock::now() < *continued_ + time_for_slurm; }

  void report_stop() const {
    if (is_under_slurm() && stop_signal_ != 0)
      notify(orders_, rank_, Notice::Event::stopped, W_EXITCODE(0, stop_signal_));
  }

  // The front or the launcher is dead, so nobody will wait for a tidy end.
  bool is_abandoned() const { return has_lost_other_end(lifeline_) || has_lost_other_end(orders_.report_fd); }

  void wait() const {
    pollfd watched[] = {{signals_.fd(), POLLIN}, {lifeline_, 0}, {orders_.report_fd, 0}};
    poll(watched, std::size(watched), deadline_ ? 50 : -1);
  }

  void take_signals() {
    while (const std::optional<Signal> signal = signals_.next()) pass_on(*signal);
  }

  void pass_on(const Signal& signal) {
    // One Ctrl-C can come by several ways, and a second signal would interrupt the program's clean-up.
    if (signal.asks_to_stop() && deadline_) return;
    if (signal.asks_to_stop()) {
      stop_signal_ = signal.number;
      deadline_ = Clock::now() + time_to_stop;
    }
    if (signal.number == SIGCONT) continued_ = Clock::now();
    if (is_under_slurm()) return;
    if (signal.asks_to_stop()) {
      kill(-program_, signal.number);
      kill(-program_, SIGCONT);
    } else if (signal.number == SIGUSR1 || signal.number == SIGUSR2) {
      kill(program_, signal.number);
    } else if (signal.number == SIGTSTP || signal.number == SIGCONT) {
      kill(-program_, signal.number);
      if (signal.number == SIGTSTP && confirms_pause(orders_.launcher)) notify(orders_, rank_, Notice::Event::paused);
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

  const Orders& orders_;
  int rank_;
  const Signals& signals_;
  int lifeline_;
  pid_t program_;
  int stop_signal_ = 0;
  std::optional<Instant> deadline_;
  std::optional<Instant> continued_;
};

}  // namespace

void notify(const Orders& orders, int rank, Notice::Event event, int wait_status) {
  const Notice notice{event, rank, wait_status, Duration(Clock::now().time_since_epoch()).count(), host_name()};
  // Behind unread output the line could be cut in two by the launcher's buffer, and mixed with that of other ranks.
  int unread = 0;
  for (int tries = 0; tries < 200 && orders.launcher != LauncherKind::local; ++tries) {
    if (ioctl(orders.report_fd, FIONREAD, &unread) != 0 || unread == 0) break;
    usleep(1000);
  }
  write_all(orders.report_fd, encode(notice));
}

int keep_program(const Orders& orders, int rank, const Signals& signals, const Descriptor& lifeline,
                 const Succession& succession, const std::function<void()>& redirect) {
  Sentinel sentinel(orders.launcher);
  const bool leaves_group = orders.launcher != LauncherKind::slurm;
  if (leaves_group) setsid();
  adopt_orphans();
  if (orders.report_fd != STDERR_FILENO) fcntl(orders.report_fd, F_SETFD, FD_CLOEXEC);
  const pid_t program = spawn(orders.program, SIGKILL, [&] {
    if (leaves_group) setpgid(0, 0);
    redirect();
  });
  // Both do it, so that the group exists whichever runs first.
  if (leaves_group) setpgid(program, program);
  Keeper keeper(orders, rank, signals, lifeline, program);
  const int wait_status = keeper.settle(keeper.await_program(sentinel), succession);
  sentinel.dismiss();
  keeper.end_leftovers();
  return exit_code_of(wait_status);
}

}  // namespace tutti::launcher
