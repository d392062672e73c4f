// Writes this rank's calls to a file in Chrome's trace format, which Perfetto opens. Ranks may share one file, and it
// is whole JSON after every write. Any thread may call.
#pragma once

#include <mutex>
#include <string>

#include "link/signature.h"
#include "support/descriptor.h"
#include "support/log.h"

namespace tutti {

class Timeline {
 public:
  // Empties the file. Nothing is written before init has ended on every rank.
  Timeline(const std::string& pattern, int world_rank, const Log& log);
  ~Timeline();

  // On the wall clock, which hosts share as well as they can.
  static int64_t now_ns();
  void add_call(const Signature& call, const std::string& group, int64_t began_ns) noexcept;
  // Also writes what is pending.
  void add_failure(const std::string& sentence) noexcept;

 private:
  void flush();

  const Log& log_;
  int world_rank_;
  Descriptor file_;
  std::mutex mutex_;
  std::string pending_;  // Events, each after a comma.
};

}  // namespace tutti
