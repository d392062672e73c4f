// Child processes, signals and pipes. Failures of the system throw.
#pragma once

#include <poll.h>
#include <sys/types.h>

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "command.h"
#include "support/clock.h"
#include "support/descriptor.h"

namespace tutti::launcher {

struct Pipe {
  Pipe();
  Descriptor reader;
  Descriptor writer;
};

// Blocks until something has come. Empty at the end of the stream.
std::string read_some(const Descriptor& source);
// False, with errno set, where the reader has gone or the disk is full.
bool write_all(int fd, std::string_view bytes);

// Waits until one of them can be read or has lost its other end, or until the deadline. Negative ones are skipped.
void wait_for_any(std::initializer_list<int> fds, std::optional<Instant> deadline);
void wait_for_events(std::vector<pollfd>& events, Instant deadline);
bool is_ready(int fd);
bool has_lost_other_end(int fd);

struct Signal {
  int number = 0;
  bool is_from_terminal = false;  // The whole foreground process group has it too.

  bool asks_to_stop() const;
};

// Blocks, for good, SIGPIPE, SIGCHLD, the signals that ask to stop and `others`, so that they can be read here instead.
// Create it before any thread. A forked child reads its own signals from its copy.
class Signals {
 public:
  explicit Signals(std::initializer_list<int> others = {});
  int fd() const { return fd_.get(); }
  std::optional<Signal> next() const;

 private:
  Descriptor fd_;
};

// In the calling thread. A program that is started from it has none blocked.
void block_all_signals();
// What a SIGTSTP that is not blocked does, after `prepare`. Returns when the process is continued, even if that was
// during `prepare`. SIGTSTP must be blocked.
void pause_this_process(const std::function<void()>& prepare);

// Gives this process a group of its own, which gets no signals from the terminal and may still write to it.
void leave_foreground();
// The input for such a process: a pipe with what is typed while this one is in the foreground. Empty where standard
// input is not this process's terminal. A thread feeds it until the input or the process ends.
Descriptor relay_terminal();

// Empty where there is none. A name without a slash is looked for in PATH.
std::string find_program(const std::string& name);
std::string own_program();

// Every child starts here. It exits with what `body` returns, and gets `orphan_signal`, unless that is 0, when the
// calling thread ends. `what` names it in an error.
pid_t start_child(const std::string& what, int orphan_signal, const std::function<int()>& body);
// Replaces this process. Returns an errno value where it cannot.
int become(const Arguments& command);
// A child that runs `prepare`, and then the command. One that cannot be run says so and exits with 127 or 126, as in a
// shell.
pid_t spawn(const Arguments& command, int orphan_signal, const std::function<void()>& prepare);
// What the command prints, up to 64 MiB.
std::string output_of(const Arguments& command, bool includes_errors);

// As a shell gives it: 128 and the number for a signal.
int exit_code_of(int wait_status);

// Makes this process the parent of any descendant that loses its own.
void adopt_orphans();
// Collects the children that have ended. Returns whether any is left.
bool reap_children(const std::function<void(pid_t, int wait_status)>& on_end = {});
// Returns how many it reached.
int signal_children(int number);
// Needs adopt_orphans() from before the first child.
void kill_descendants();

}  // namespace tutti::launcher
