// One rank's log. Each line carries host, pid and rank, and is written with one system call, so that the lines of
// several ranks do not mix. A message is made one printable line, whatever it quotes. Any thread may write.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

#include "support/descriptor.h"
#include "support/settings.h"

namespace tutti {

enum class Level : uint8_t { none, error, warn, info, debug, trace };
enum class Subsystem : uint8_t { init, group, plan, shm, net, health, device };

class Log {
 public:
  Log(const Settings& settings, int world_rank);

  bool shows(Level level, Subsystem subsystem) const;

  template <typename... Args>
  void write(Level level, Subsystem subsystem, fmt::format_string<Args...> format, Args&&... args) const noexcept {
    if (level <= level_) write_formatted(level, subsystem, format, fmt::make_format_args(args...));
  }

 private:
  void write_formatted(Level level, Subsystem subsystem, fmt::string_view format, fmt::format_args args) const noexcept;

  Level level_ = Level::warn;
  uint32_t subsystems_ = 0;
  std::string prefix_;
  Descriptor file_;
  bool had_standard_error_;
};

// While it lives, this thread's errors and warnings are logged as info: a probe is expected to fail.
class DemoteWarnings {
 public:
  DemoteWarnings();
  ~DemoteWarnings();
  DemoteWarnings(const DemoteWarnings&) = delete;
  DemoteWarnings& operator=(const DemoteWarnings&) = delete;
};

}  // namespace tutti

#ifndef TUTTI_KEEP_TRACE
#define TUTTI_KEEP_TRACE 0
#endif

// For hot paths. Without -DTUTTI_TRACE=ON the call is still type-checked, but neither it nor its arguments run.
#define TUTTI_TRACE(log, subsystem, ...)                                                        \
  do {                                                                                          \
    if constexpr (TUTTI_KEEP_TRACE) (log).write(::tutti::Level::trace, subsystem, __VA_ARGS__); \
  } while (false)
