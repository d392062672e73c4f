#include "support/log.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "support/quiet_writes.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr std::array<std::string_view, 6> level_names{"none", "error", "warn", "info", "debug", "trace"};
constexpr std::array<std::string_view, 7> subsystem_names{"init", "group", "plan", "shm", "net", "health", "device"};

thread_local int demotions = 0;

size_t index_of(std::span<const std::string_view> names, std::string_view name) {
  return static_cast<size_t>(std::find(names.begin(), names.end(), name) - names.begin());
}

// Where the program has closed standard error, the number goes to the next file that it opens. Such a file usually
// closes on exec, and one that was inherited or put there by dup2 never does.
bool has_standard_error() { return fcntl(STDERR_FILENO, F_GETFD) == 0 || isatty(STDERR_FILENO) != 0; }

// A program that was started without it may have opened a file of its own before init.
const bool was_loaded_with_standard_error = has_standard_error();

uint32_t parse_subsystems(std::string_view list) {
  const bool negated = list.starts_with('^');
  uint32_t mask = 0;
  for (const std::string& name : split(list.substr(negated ? 1 : 0), ',')) {
    mask |= name == "all" ? ~0U : 1U << index_of(subsystem_names, name);
  }
  return negated ? ~mask : mask;
}

}  // namespace

Log::Log(const Settings& settings, int world_rank)
    : level_(static_cast<Level>(index_of(level_names, settings.text("TUTTI_DEBUG")))),
      subsystems_(parse_subsystems(settings.text("TUTTI_DEBUG_SUBSYS"))),
      prefix_(fmt::format("{}:{} [{}] tutti", host_name(), getpid(), world_rank)),
      had_standard_error_(was_loaded_with_standard_error && has_standard_error()) {
  const std::string path = expand_file_pattern(settings.text("TUTTI_DEBUG_FILE"), world_rank);
  if (path.empty()) return;
  // Opening a pipe that nobody reads must not wait, but writing may.
  file_ =
      open_descriptor([&] { return open(path.c_str(), O_WRONLY | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666); });
  if (!file_ || fcntl(file_.get(), F_SETFL, O_APPEND) != 0) {
    const std::string cause = describe_errno(errno);
    fail(TUTTI_ERROR_SETTING, "Cannot open {}, which TUTTI_DEBUG_FILE names: {}.", path, cause);
  }
}

bool Log::shows(Level level, Subsystem subsystem) const {
  return level <= level_ && (level <= Level::warn || (subsystems_ >> static_cast<unsigned>(subsystem) & 1U) != 0);
}

void Log::write_formatted(Level level, Subsystem subsystem, fmt::string_view format,
                          fmt::format_args args) const noexcept {
  if (demotions > 0) level = std::max(level, Level::info);
  if (!shows(level, subsystem)) return;
  if (!file_ && !(had_standard_error_ && has_standard_error())) return;
  // After the program has closed the file, its number may be that of shared memory or a socket.
  if (file_ && (fcntl(file_.get(), F_GETFL) & (O_ACCMODE | O_APPEND)) != (O_WRONLY | O_APPEND)) return;
  try {
    const std::string line = fmt::format("{} {} {}: {}\n", prefix_, level_names[static_cast<size_t>(level)],
                                         subsystem_names[static_cast<size_t>(subsystem)],
                                         printable(fmt::vformat(format, args), 2 * max_sentence_bytes));
    const QuietWrites quiet;
    [[maybe_unused]] const ssize_t written = ::write(file_ ? file_.get() : STDERR_FILENO, line.data(), line.size());
  } catch (const std::exception&) {
    // Without memory for the line there is no way to report anything.
  }
}

DemoteWarnings::DemoteWarnings() { ++demotions; }
DemoteWarnings::~DemoteWarnings() { --demotions; }

}  // namespace tutti
