#include "child.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <simgrid/s4u.hpp>
#include <stdexcept>
#include <string>

namespace tutti::plan {

double simulate_in_child(std::string_view what, const std::function<std::optional<double>()>& simulation) {
  std::fflush(stdout);  // Or the child would print it again.
  int ends[2];
  const pid_t child = pipe(ends) == 0 ? fork() : -1;
  if (child < 0) throw std::runtime_error("cannot start a process for the simulation");
  if (child == 0) {
    const simgrid::s4u::Engine engine("replay");
    xbt_log_control_set("root.threshold:warning");
    // Plain max-min sharing, without the corrections that SimGrid fits to TCP over long distances.
    for (const char* setting : {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0",
                                "surf/precision:1e-12", "contexts/stack-size:128"}) {
      simgrid::s4u::Engine::set_config(setting);
    }
    const std::optional<double> result = simulation();
    _exit(result && write(ends[1], &*result, sizeof *result) == sizeof *result ? 0 : 1);
  }
  double result = 0;
  close(ends[1]);
  const bool answered = read(ends[0], &result, sizeof result) == sizeof result;
  close(ends[0]);
  waitpid(child, nullptr, 0);
  if (!answered) throw std::runtime_error("the simulation of " + std::string(what) + " failed");
  return result;
}

}  // namespace tutti::plan
