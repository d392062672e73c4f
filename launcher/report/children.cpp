#include "children.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <list>
#include <thread>

#include "../process.h"
#include "support/text.h"

namespace tutti::report {
namespace {

// Not standard output, to which the probed libraries may write. python_probes.h has the same number.
constexpr int answer_descriptor = 3;

// Unlike a pipe, it never blocks its writer.
Descriptor memory_file() {
  const Descriptor file = Descriptor::checked(memfd_create("tutti-probe", MFD_CLOEXEC), "create a probe's file");
  return Descriptor::checked(fcntl(file.get(), F_DUPFD_CLOEXEC, answer_descriptor + 1), "create a probe's file");
}

std::vector<std::string> last_lines(const Descriptor& file, off_t bytes) {
  std::string text(bytes, '\0');
  const off_t start = std::max<off_t>(lseek(file.get(), 0, SEEK_END) - bytes, 0);
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), start), 0));
  std::replace_if(
      text.begin(), text.end(), [](unsigned char letter) { return letter < ' ' && letter != '\n'; }, ' ');
  return split(text, '\n');
}

class Child {
 public:
  explicit Child(std::vector<std::string> words) {
    words.insert(words.begin(), {launcher::own_program(), "report", probe_option});
    // The group lets the parent end what a probe has started. Ctrl-C misses that group, hence the signal.
    pid_ = launcher::spawn(words, SIGKILL, [&] {
      setpgid(0, 0);
      const rlimit no_core{};
      setrlimit(RLIMIT_CORE, &no_core);
      dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
      dup2(output_.get(), STDOUT_FILENO);
      dup2(output_.get(), STDERR_FILENO);
      dup2(answers_.get(), answer_descriptor);
    });
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  ~Child() {
    if (has_ended()) return;
    kill(-pid_, SIGKILL);
    kill(pid_, SIGKILL);
    // One that is stuck in a driver does not die.
    for (int tries = 0; tries < 100 && !has_ended(); ++tries) std::this_thread::sleep_for(1ms);
  }

  bool has_ended() {
    if (!has_ended_) has_ended_ = waitpid(pid_, &status_, WNOHANG) == pid_;
    return has_ended_;
  }

  Answer read(Duration limit) {
    Answer result{.accident = accident(limit), .is_late = !has_ended()};
    for (const std::string& line : last_lines(answers_, 16384)) {
      if (const size_t equals = line.find('='); equals != std::string::npos)
        result.values[line.substr(0, equals)] = line.substr(equals + 1);
    }
    const std::vector<std::string> output = last_lines(output_, 200);
    if (!result.accident.empty() && !output.empty()) result.accident += fmt::format(" after \"{}\"", output.back());
    return result;
  }

 private:
  std::string accident(Duration limit) {
    if (!has_ended()) return fmt::format("hung for {} s", to_seconds(limit));
    if (WIFSIGNALED(status_)) return fmt::format("crashed ({})", strsignal(WTERMSIG(status_)));
    // A library may call exit(0).
    const std::vector<std::string> last = last_lines(answers_, 16);
    if (WEXITSTATUS(status_) == 0 && !last.empty() && last.back() == "done=") return {};
    return fmt::format("exited with status {}", WEXITSTATUS(status_));
  }

  Descriptor output_ = memory_file();
  Descriptor answers_ = memory_file();
  pid_t pid_ = 0;
  int status_ = 0;
  bool has_ended_ = false;
};

}  // namespace

std::vector<Answer> run_children(const std::vector<std::vector<std::string>>& probes, Duration limit) {
  // Where it is ignored, exit statuses are lost.
  std::signal(SIGCHLD, SIG_DFL);
  std::list<Child> children(probes.begin(), probes.end());
  Stopwatch waited;
  std::vector<Answer> answers;
  for (Child& child : children) {
    while (!child.has_ended() && waited.lap() < limit) std::this_thread::sleep_for(2ms);
    answers.push_back(child.read(limit));
  }
  return answers;
}

void answer(std::string_view key, std::string_view value) {
  std::string line = fmt::format("{}={}", key, trim(value));
  std::replace(line.begin(), line.end(), '\n', ' ');
  dprintf(answer_descriptor, "%s\n", line.c_str());
}

}  // namespace tutti::report
