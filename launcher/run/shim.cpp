// The front of the shim.
#include "shim.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>

#include "../colour.h"
#include "death_reporter.h"
#include "nccl_library.h"
#include "signalling.h"
#include "support/environment.h"
#include "support/output_file.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

constexpr size_t longest_line = 1 << 20;

Descriptor create_file(const std::string& path) {
  make_folders(path.substr(0, path.rfind('/')));
  return Descriptor::checked(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                             fmt::format("write {} on {}", path, host_name()));
}

// The program's standard output or error: a file of its own, a pipe whose lines get a tag, or that of the shim.
class Output {
 public:
  Output(const Orders& orders, int rank, std::FILE* stream) : fd_(fileno(stream)) {
    if (!orders.output_folder.empty()) {
      target_ = create_file(output_file(orders, rank, stream == stdout ? "out" : "err"));
    } else if (orders.tags_output) {
      Pipe pipe;
      source_ = std::move(pipe.reader);
      target_ = std::move(pipe.writer);
      // mpirun gives its ranks a terminal even when its own output is a file.
      const bool has_colour = orders.launcher == LauncherKind::local && wants_colour(stream);
      tag_ = paint(has_colour, Colour::cyan, fmt::format("[{}]", rank)) + ' ';
    }
  }

  int source() const { return source_.get(); }
  void close_source() { source_ = {}; }
  void redirect() const {
    if (target_) dup2(target_.get(), fd_);
  }

  // Returns whether anything had come.
  bool relay() {
    if (!is_ready(source())) return false;
    pending_ += read_some(source_);
    size_t start = 0;
    // A lone carriage return ends a line too, as progress bars need.
    for (size_t end = 0; (end = pending_.find_first_of("\r\n", start)) != std::string::npos; start = end + 1) {
      if (pending_.compare(end, 2, "\r\n") == 0) ++end;
      emit(pending_.substr(start, end + 1 - start));
    }
    pending_.erase(0, start);
    if (pending_.size() > longest_line) end_line();
    return true;
  }

  void finish() {
    while (relay()) continue;
    end_line();
  }

 private:
  void end_line() {
    if (!pending_.empty()) emit(std::exchange(pending_, {}) + '\n');
  }

  // One write for each line keeps it whole among those of other ranks. If the reader has gone, the program learns it.
  void emit(const std::string& line) {
    if (!write_all(fd_, tag_ + line)) close_source();
  }

  int fd_;
  Descriptor target_;
  Descriptor source_;
  std::string tag_;
  std::string pending_;
};

// The program's exit code, or none where it is to be replaced.
std::optional<int> run_keeper(const Orders& orders, int rank, const Signals& signals, Succession& succession,
                              Output& out, Output& err, DeathReporter& reporter) {
  Pipe lifeline;
  const pid_t keeper = start_child(fmt::format("rank {}", rank), 0, [&] {
    lifeline.writer = {};
    out.close_source();
    err.close_source();
    return keep_program(orders, rank, signals, lifeline.reader, succession, [&] {
      out.redirect();
      err.redirect();
    });
  });

  bool is_told_to_stop = false;
  std::optional<int> code;
  while (!code) {
    std::vector<pollfd> events{{signals.fd(), POLLIN}, {out.source(), POLLIN}, {err.source(), POLLIN}};
    const Instant until = reporter.advance(events);
    wait_for_events(events, until);
    while (const std::optional<Signal> signal = signals.next()) {
      const int number = meaning_of_signal(orders.launcher, signal->number);
      if (number != SIGCHLD && number != SIGPIPE) kill(keeper, number);
      is_told_to_stop |= Signal{number}.asks_to_stop();
    }
    out.relay();
    err.relay();
    reap_children([&](pid_t child, int status) {
      if (child != keeper) return;
      code = exit_code_of(status);
      // The launcher was told to let the others go on, and they would wait for a replacement.
      if (respawns(orders) && WIFSIGNALED(status)) notify(orders, rank, Notice::Event::failed, status);
    });
  }
  // In case the keeper itself was killed.
  kill_descendants();
  out.finish();
  err.finish();
  if (is_told_to_stop) return code;
  if (!is_ready(succession.next.reader.get())) {
    reporter.finish();
    return code;
  }
  succession.last_failure = std::stoi(read_some(succession.next.reader));
  return {};
}

int run_front(const Orders& orders, const Identity& identity, const Signals& signals) {
  if (orders.binds) bind_near_devices(identity);
  // Only here, so that neither the launcher nor the shim loads it.
  if (orders.replaces_nccl) put_nccl_library_first();
  Output out(orders, identity.rank, stdout), err(orders, identity.rank, stderr);
  DeathReporter reporter;
  if (orders.reports_death) reporter.open();
  adopt_orphans();
  for (Succession succession;; setenv("TUTTI_JOIN", orders.tracker.c_str(), 1)) {
    const std::optional<int> code = run_keeper(orders, identity.rank, signals, succession, out, err, reporter);
    if (code) return *code;
  }
}

}  // namespace

int run_shim(const Orders& orders) {
  const Signals signals({SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT, SIGALRM});
  // Slurm gives any signal to all of a rank's processes, but it is meant for the program.
  if (orders.launcher == LauncherKind::slurm) block_all_signals();
  if (const std::string path = variable(saved_path_variable); !path.empty()) setenv("PATH", path.c_str(), 1);
  unsetenv(saved_path_variable);
  const Identity identity = assume_identity(orders);
  try {
    return run_front(orders, identity, signals);
  } catch (const std::exception& error) {
    // A launcher that lets the others survive would not count this as a failure.
    write_all(STDERR_FILENO, fmt::format("tutti run: rank {}: {}\n", identity.rank, error.what()));
    notify(orders, identity.rank, Notice::Event::failed, W_EXITCODE(exit_failure, 0));
    return exit_failure;
  }
}

}  // namespace tutti::launcher
