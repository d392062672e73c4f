// The environment as it came down to this process. Launchers pass on each other's variables, so only the generation in
// which a variable got its value tells which launcher is the innermost. For one thread.
#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <string>
#include <vector>

namespace tutti {

// Generation 0 is the environment with the configuration's overrides, 1 is the environment, and 2 is the one that this
// process started with. Those of its ancestors follow, up to a launcher's daemon.
// One that cannot be read, or that its process has overwritten to show a title, is taken to equal the one before it.
class Lineage {
 public:
  using Names = std::initializer_list<const char*>;

  // As tutti_config_t::settings.
  explicit Lineage(const char* const* overrides) : overrides_(overrides) {}

  // Trimmed, and empty where it is unset.
  std::string value(const char* name, size_t generation = 0);
  // All the values in one text.
  std::string values(Names names, size_t generation = 0);
  // How many generations in a row have had these values.
  size_t age(Names names);
  bool is_guessed(size_t generation);
  bool is_overridden(Names names) { return values(names) != values(names, 1); }

  // The name of the daemon whose child was the first with variables of this age, or else empty. Such a daemon also
  // brings variables from where the job was started, which then look as young as its own.
  std::string daemon_behind(size_t age);
  // Nearest first.
  std::vector<pid_t> ancestors();

 private:
  struct Process {
    pid_t pid;
    std::string environment;  // Each entry has a null before it.
    bool is_known;
  };
  const std::vector<Process>& processes();

  const char* const* overrides_;
  std::vector<Process> processes_;
  std::string daemon_;
};

}  // namespace tutti
