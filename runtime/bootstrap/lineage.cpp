#include "bootstrap/lineage.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <optional>

#include "support/environment.h"
#include "support/error.h"
#include "support/input_file.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr size_t first_process_generation = 2;
constexpr size_t most_ancestors = 256;
// The kernel starts no program with more.
constexpr size_t most_environment_bytes = 8 << 20;
constexpr std::array<std::string_view, 4> launcher_daemons{"slurmstepd", "hydra_pmi_proxy", "orted", "prted"};

// Nothing where the process has gone, or is another user's.
std::optional<std::string> read_process_file(const std::string& process, const char* name) {
  try {
    return read_input_bytes(fmt::format("/proc/{}/{}", process, name), name, most_environment_bytes);
  } catch (const Error&) {
    return {};
  }
}

// A title leaves nulls or spaces where the last variable was.
bool is_overwritten(std::string_view environment) {
  if (environment.empty()) return false;
  environment.remove_suffix(1);
  return environment.find('=', environment.rfind('\0') + 1) == std::string_view::npos;
}

}  // namespace

const std::vector<Lineage::Process>& Lineage::processes() {
  if (!processes_.empty()) return processes_;
  pid_t pid = 0;
  do {
    const std::string process = pid == 0 ? "self" : std::to_string(pid);
    const std::optional<std::string> environment = read_process_file(process, "environ");
    processes_.push_back({pid, '\0' + environment.value_or(""), environment && !is_overwritten(*environment)});
    // "PID (NAME) STATE PARENT ...", and the name may hold anything.
    const std::string status = read_process_file(process, "stat").value_or("");
    const size_t open = status.find('('), close = status.rfind(')');
    if (close == std::string::npos || std::sscanf(status.c_str() + close, ") %*c %d", &pid) != 1) break;
    const std::string name = status.substr(open + 1, close - open - 1);
    if (std::ranges::find(launcher_daemons, name) != launcher_daemons.end()) daemon_ = name;
  } while (daemon_.empty() && pid > 0 && processes_.size() <= most_ancestors);
  // A daemon's variables are not the job's, whether or not they can be read.
  if (!daemon_.empty() && !processes_.back().is_known) processes_.back() = {processes_.back().pid, "", true};
  return processes_;
}

bool Lineage::is_guessed(size_t generation) {
  return generation >= first_process_generation && generation - first_process_generation < processes().size() &&
         !processes_[generation - first_process_generation].is_known;
}

std::string Lineage::value(const char* name, size_t generation) {
  while (is_guessed(generation)) --generation;
  const std::string start = std::string(name) + '=';
  std::string text;
  if (generation < first_process_generation) {
    text = variable(name);
    for (const char* const* entry = overrides_; generation == 0 && entry != nullptr && *entry != nullptr; ++entry) {
      if (std::string_view(*entry).starts_with(start)) text = *entry + start.size();
    }
  } else if (generation - first_process_generation < processes().size()) {
    const std::string& environment = processes_[generation - first_process_generation].environment;
    const size_t at = environment.find('\0' + start);
    if (at != std::string::npos) text = environment.c_str() + at + 1 + start.size();
  }
  return std::string(trim(text));
}

std::string Lineage::values(Names names, size_t generation) {
  std::string text;
  for (const char* name : names) text += fmt::format("{}={}\n", name, value(name, generation));
  return text;
}

size_t Lineage::age(Names names) {
  const std::string present = values(names);
  size_t age = 1;
  while (age < first_process_generation + processes().size() && values(names, age) == present) ++age;
  return age;
}

std::string Lineage::daemon_behind(size_t age) {
  return age + 1 == first_process_generation + processes().size() ? daemon_ : "";
}

std::vector<pid_t> Lineage::ancestors() {
  std::vector<pid_t> pids;
  for (size_t i = 1; i < processes().size(); ++i) pids.push_back(processes_[i].pid);
  return pids;
}

}  // namespace tutti
