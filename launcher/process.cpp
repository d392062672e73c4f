#include "process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "support/environment.h"
#include "support/system_files.h"
#include "support/text.h"
#include "support/thread.h"

namespace tutti::launcher {

Pipe::Pipe() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail_system("create a pipe");
  reader = Descriptor(ends[0]);
  writer = Descriptor(ends[1]);
}

std::string read_some(const Descriptor& source) {
  char bytes[65536];
  const ssize_t count = TEMP_FAILURE_RETRY(read(source.get(), bytes, sizeof bytes));
  return {bytes, static_cast<size_t>(std::max<ssize_t>(count, 0))};
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN || errno == EINTR) {
      // A launcher that shares the terminal may have made it non-blocking.
      pollfd room{fd, POLLOUT};
      poll(&room, 1, -1);
    } else {
      return false;
    }
  }
  return true;
}

void wait_for_any(std::initializer_list<int> fds, std::optional<Instant> deadline) {
  std::vector<pollfd> watched;
  for (const int fd : fds) watched.push_back({fd, POLLIN});
  wait_for_events(watched, deadline.value_or(Instant::max()));
}

void wait_for_events(std::vector<pollfd>& events, Instant deadline) {
  const timespec left = to_timespec(std::max<Duration>(deadline - Clock::now(), {}));
  ppoll(events.data(), events.size(), deadline == Instant::max() ? nullptr : &left, nullptr);
}

bool is_ready(int fd) {
  pollfd watched{fd, POLLIN};
  return poll(&watched, 1, 0) > 0;
}

bool has_lost_other_end(int fd) {
  pollfd watched{fd, 0};
  return poll(&watched, 1, 0) > 0;
}

bool Signal::asks_to_stop() const {
  return number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT;
}

Signals::Signals(std::initializer_list<int> others) {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : {SIGPIPE, SIGCHLD, SIGINT, SIGTERM, SIGQUIT}) sigaddset(&set, number);
  for (const int number : others) sigaddset(&set, number);
  // A blocked signal arrives even if it is ignored, which would defeat nohup.
  struct sigaction on_hangup {};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaddset(&set, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  // Shells start background jobs with SIGINT ignored, and an ignored SIGCHLD would discard the children's statuses.
  for (const int number : {SIGINT, SIGQUIT, SIGTERM, SIGCHLD}) std::signal(number, SIG_DFL);
  fd_ = Descriptor::checked(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "watch for signals");
}

std::optional<Signal> Signals::next() const {
  signalfd_siginfo info{};
  if (read(fd_.get(), &info, sizeof info) != sizeof info) return {};
  // When a terminal closes, only the session's leader is sure to get SIGHUP.
  return Signal{static_cast<int>(info.ssi_signo), info.ssi_code == SI_KERNEL && info.ssi_signo != SIGHUP};
}

void block_all_signals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

void pause_this_process(const std::function<void()>& prepare) {
  sigset_t stop, before;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTSTP);
  // A SIGCONT discards it while it is pending.
  raise(SIGTSTP);
  prepare();
  pthread_sigmask(SIG_UNBLOCK, &stop, &before);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void leave_foreground() {
  setpgid(0, 0);
  std::signal(SIGTTOU, SIG_IGN);
}

Descriptor relay_terminal() {
  if (tcgetpgrp(STDIN_FILENO) < 0) return {};
  Pipe pipe;
  // With SIGTTIN blocked there, a read in the background fails and does not stop the job.
  start_thread("tutti-input", [writer = std::move(pipe.writer)] {
    char bytes[4096];
    for (ssize_t count = 0; (count = read(STDIN_FILENO, bytes, sizeof bytes)) != 0;) {
      if (count < 0) std::this_thread::sleep_for(100ms);
      if (count > 0 && !write_all(writer.get(), {bytes, static_cast<size_t>(count)})) return;
    }
  }).detach();
  return std::move(pipe.reader);
}

std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return access(name.c_str(), X_OK) == 0 ? name : "";
  for (const std::string& folder : split(variable("PATH"), ':')) {
    if (std::string path = find_program(folder + '/' + name); !path.empty()) return path;
  }
  return "";
}

std::string own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

pid_t start_child(const std::string& what, int orphan_signal, const std::function<int()>& body) {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) fail_system("start " + what);
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, orphan_signal);
  _exit(getppid() == parent ? body() : exit_failure);
}

int become(const Arguments& command) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  execvp(words[0], words.data());
  return errno;
}

pid_t spawn(const Arguments& command, int orphan_signal, const std::function<void()>& prepare) {
  return start_child(command[0], orphan_signal, [&] {
    prepare();
    const int problem = become(command);
    write_all(STDERR_FILENO, fmt::format("tutti: cannot run '{}': {}.\n", command[0], std::strerror(problem)));
    return problem == ENOENT ? 127 : 126;
  });
}

std::string output_of(const Arguments& command, bool includes_errors) {
  Pipe pipe;
  const pid_t child = spawn(command, SIGKILL, [&] {
    // Those for the whole process group are for the caller. Ctrl-C still ends a command that hangs.
    for (const int number : {SIGTSTP, SIGHUP, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2}) std::signal(number, SIG_IGN);
    dup2(pipe.writer.get(), STDOUT_FILENO);
    if (includes_errors) dup2(pipe.writer.get(), STDERR_FILENO);
  });
  pipe.writer = {};
  std::string output;
  for (std::string more; output.size() < 64 << 20 && !(more = read_some(pipe.reader)).empty();) output += more;
  pipe.reader = {};
  waitpid(child, nullptr, 0);
  return output;
}

int exit_code_of(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

void adopt_orphans() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

bool reap_children(const std::function<void(pid_t, int)>& on_end) {
  for (;;) {
    int status = 0;
    const pid_t child = waitpid(-1, &status, WNOHANG);
    if (child <= 0) return child == 0;
    if (on_end) on_end(child, status);
  }
}

int signal_children(int number) {
  int reached = 0;
  for (const std::string& name : list_folder("/proc")) {
    // Only a child can be waited for, and its pid passes to no other process until it has been.
    const pid_t pid = std::atoi(name.c_str());
    siginfo_t info{};
    if (pid > 0 && waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && kill(pid, number) == 0) ++reached;
  }
  return reached;
}

void kill_descendants() {
  // Each generation that dies hands the next to this process.
  while (reap_children() && signal_children(SIGKILL) > 0) wait(nullptr);
}

}  // namespace tutti::launcher
