// Starts a job and sees it to its end.
#include <fcntl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>

#include "../colour.h"
#include "bootstrap/tracker.h"
#include "job.h"
#include "shim.h"
#include "signalling.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

// Longer than a shim gives its program.
constexpr Duration time_before_kill = 10s;
// Launchers end a failed job by themselves, and more tidily, except that MPICH's waits for programs that use no MPI.
constexpr Duration time_for_launcher = 10s;
// `timeout` sends one signal twice.
constexpr Duration echo_time = 500ms;
constexpr Duration time_for_orphans = 2s;
// Ranks that have ended do not answer.
constexpr Duration time_to_pause = 5s;

std::string describe_end(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return fmt::format("exited with status {}", WEXITSTATUS(wait_status));
  return fmt::format("was killed by signal {} ({})", WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
}

void say(Colour colour, const std::string& text) {
  write_all(STDERR_FILENO, paint(wants_colour(stderr), colour, "tutti run: " + text) + '\n');
}

class Supervisor {
 public:
  explicit Supervisor(Job job) : job_(std::move(job)) {}

  int run() {
    adopt_orphans();
    start();
    while (!children_.empty()) {
      wait_for_any({signals_.fd(), reports_.reader.get()}, kill_time_ ? kill_time_ : stop_time_);
      while (const std::optional<Signal> signal = signals_.next()) obey(*signal);
      read_reports();
      reap_children([&](pid_t child, int status) { note_end(child, status); });
      keep_deadlines();
    }
    while (read_reports()) continue;
    if (stop_signal_ != 0 || launcher_status_ != 0 || !failures_.empty()) await_orphans();
    return conclude();
  }

 private:
  bool is_local() const { return job_.orders.launcher == LauncherKind::local; }

  void start_tracker() {
    const Settings settings(environ, nullptr);
    tracker::Charter charter = tracker::charter_from(settings);
    if (is_local()) charter.host = "127.0.0.1";
    charter.rules = {.size = job_.orders.size, .until = TUTTI_TRACKER_UNTIL_DESTROYED};
    charter.replacements = job_.replacements;
    job_.orders.tracker = tracker_.emplace(charter, settings).address();
  }

  void start() {
    const int report_fd = reports_.writer.get();
    if (is_local()) job_.orders.report_fd = report_fd;
    if (job_.has_own_tracker()) start_tracker();
    const Descriptor typed = is_local() ? Descriptor() : relay_terminal();
    for (const Arguments& command : commands_of(job_)) {
      const int index = static_cast<int>(children_.size());
      const pid_t child = spawn(command, SIGTERM, [&] {
        if (!is_local()) leave_foreground();
        if (typed) dup2(typed.get(), STDIN_FILENO);
        if (is_local()) fcntl(report_fd, F_SETFD, 0);
        if (!is_local()) dup2(report_fd, STDERR_FILENO);
        if (index > 0) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
      });
      children_[child] = index;
    }
    reports_.writer = {};
  }

  void send(int number) const {
    for (const auto& [child, index] : children_) kill(child, number);
  }

  void obey(const Signal& signal) {
    if (signal.number == SIGUSR1 || signal.number == SIGUSR2) pass_on(signal.number);
    if (signal.number == SIGTSTP) pause_job(signal);
    if (!signal.asks_to_stop()) return;
    if (stop_signal_ != 0) {
      if (Clock::now() > signal_time_ + echo_time) send(SIGKILL);
      return;
    }
    stop_signal_ = signal.number;
    signal_time_ = Clock::now();
    if (kill_time_) return;
    kill_time_ = Clock::now() + time_before_kill;
    for (const auto& [child, index] : children_) signalling_.stop(child, signal);
  }

  void pass_on(int number) const {
    for (const auto& [child, index] : children_) {
      if (!signalling_.pass_on(child, number))
        say(Colour::yellow,
            fmt::format("{} cannot pass on signal {} ({}).", job_.launcher_path, number, strsignal(number)));
    }
  }

  void pause_ranks(const Signal& signal) {
    paused_ranks_ = 0;
    for (const auto& [child, index] : children_) signalling_.pause(child, signal);
    if (confirms_pause(job_.orders.launcher)) {
      const Instant end = Clock::now() + time_to_pause;
      while (paused_ranks_ + std::ssize(failures_) < job_.orders.size && reports_.reader && Clock::now() < end) {
        wait_for_any({reports_.reader.get()}, end);
        read_reports();
      }
    }
  }

  void pause_job(const Signal& signal) {
    pause_this_process([&] { pause_ranks(signal); });
    for (const auto& [child, index] : children_) signalling_.resume(child);
  }

  // Returns whether anything had come.
  bool read_reports() {
    if (!is_ready(reports_.reader.get())) return false;
    const std::string bytes = read_some(reports_.reader);
    if (bytes.empty()) reports_.reader = {};
    std::vector<Notice> notices;
    write_all(STDERR_FILENO, filter_.pass(bytes, notices));
    for (const Notice& notice : notices) {
      if (notice.event == Notice::Event::failed) note_failure(notice);
      if (notice.event == Notice::Event::replaced) note_replacement(notice);
      if (notice.event == Notice::Event::paused) ++paused_ranks_;
      if (notice.event == Notice::Event::stopped) {
        std::erase_if(failures_, [&](const Notice& failure) { return failure.rank == notice.rank; });
        if (slurm_signal_ == 0) slurm_signal_ = WTERMSIG(notice.wait_status);
      }
    }
    return true;
  }

  void note_replacement(const Notice& death) {
    say(Colour::yellow, fmt::format("rank {} on {} {}. Starting replacement {} of {}.", death.rank, death.host,
                                    describe_end(death.wait_status), ++replacements_, job_.replacements));
  }

  void note_failure(const Notice& failure) {
    const auto is_same_rank = [&](const Notice& known) { return known.rank == failure.rank; };
    if (stop_signal_ != 0 || std::any_of(failures_.begin(), failures_.end(), is_same_rank)) return;
    // Hosts' clocks differ, so between hosts the order of arrival counts.
    const bool is_earlier =
        !failures_.empty() && failure.host == failures_[0].host && failure.nanoseconds < failures_[0].nanoseconds;
    failures_.insert(is_earlier ? failures_.begin() : failures_.end(), failure);
    if (job_.survives) {
      say(Colour::yellow, fmt::format("rank {} on {} {}. Any others go on.", failure.rank, failure.host,
                                      describe_end(failure.wait_status)));
    } else if (!stop_time_) {
      const bool acts_alone = job_.has_own_tracker() || job_.orders.launcher == LauncherKind::mpich;
      stop_time_ = Clock::now() + (acts_alone ? 0s : time_for_launcher);
    }
  }

  void note_end(pid_t child, int wait_status) {
    const auto ended = children_.extract(child);
    if (!ended || wait_status == 0) return;
    while (read_reports()) continue;
    if (!is_local()) launcher_status_ = wait_status;
    // A shim that was killed has sent no report.
    if (is_local() && !kill_time_)
      note_failure({Notice::Event::failed, ended.mapped(), wait_status, INT64_MAX, host_name()});
  }

  void keep_deadlines() {
    const bool is_due = kill_time_ ? Clock::now() >= *kill_time_ : stop_time_ && Clock::now() >= *stop_time_;
    if (!is_due) return;
    send(kill_time_ ? SIGKILL : SIGTERM);
    kill_time_ = Clock::now() + time_before_kill;
  }

  // Keepers whose fronts were killed are still clearing up. Other orphans, such as ssh's, are meant to stay.
  void await_orphans() {
    for (const Instant end = Clock::now() + time_for_orphans; reap_children() && Clock::now() < end;) {
      if (!signals_.next()) wait_for_any({signals_.fd(), reports_.reader.get()}, end);
      read_reports();
    }
  }

  std::string describe_failures() const {
    const Notice& first = failures_[0];
    std::string text =
        fmt::format("rank {} on {} failed first: it {}.", first.rank, first.host, describe_end(first.wait_status));
    std::vector<int> later;
    for (size_t i = 1; i < failures_.size(); ++i) later.push_back(failures_[i].rank);
    std::sort(later.begin(), later.end());
    if (!later.empty()) text += fmt::format(" Then {} failed.", format_ranks(later));
    if (!job_.orders.output_folder.empty())
      text += fmt::format(" See {}.", output_file(job_.orders, first.rank, "err"));
    return text;
  }

  int conclude() const {
    if (!failures_.empty()) {
      say(Colour::red, describe_failures());
      return exit_code_of(failures_[0].wait_status);
    }
    if (stop_signal_ != 0) {
      say(Colour::yellow, fmt::format("ended the job on signal {} ({}).", stop_signal_, strsignal(stop_signal_)));
      return 128 + stop_signal_;
    }
    const int number = slurm_signal_ != 0 ? slurm_signal_ : exit_code_of(launcher_status_) - 128;
    if (job_.orders.launcher == LauncherKind::slurm && (number == SIGKILL || Signal{number}.asks_to_stop())) {
      say(Colour::yellow, fmt::format("Slurm ended the job with signal {} ({}), as for scancel or a limit.", number,
                                      strsignal(number)));
      return 128 + number;
    }
    if (launcher_status_ != 0) {
      say(Colour::red, fmt::format("{} {}, and no rank reported a failure. --dry-run shows the command.",
                                   job_.launcher_path, describe_end(launcher_status_)));
    }
    return exit_code_of(launcher_status_);
  }

  Job job_;
  const Signalling signalling_{job_};
  const Signals signals_{SIGUSR1, SIGUSR2, SIGTSTP};
  Pipe reports_;
  NoticeFilter filter_;
  std::optional<tracker::Tracker> tracker_;
  std::map<pid_t, int> children_;  // The launcher, or the local ranks with their numbers.
  std::vector<Notice> failures_;   // The earliest is first.
  int launcher_status_ = 0;
  int stop_signal_ = 0;
  int slurm_signal_ = 0;
  int paused_ranks_ = 0;
  int replacements_ = 0;
  Instant signal_time_;
  std::optional<Instant> stop_time_;
  std::optional<Instant> kill_time_;  // Set once the children have been told to stop.
};

}  // namespace

int supervise(Job job) { return Supervisor(std::move(job)).run(); }

}  // namespace tutti::launcher
