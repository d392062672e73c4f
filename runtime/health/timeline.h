// Writes this rank's calls to a file in Chrome's trace format, which Perfetto opens. Ranks may share one file, and it
// is whole JSON after every write. No call waits for another rank's write. Any thread may call.
#pragma once

#include <mutex>
#include <string>

#include "call/signature.h"
#include "health/trace_file.h"
#include "support/log.h"

namespace tutti {

class Timeline {
 public:
  // Empties the file, unless the job has grown. Nothing is written before init has ended on every rank.
  Timeline(const std::string& pattern, int world_rank, Duration timeout, const Log& log, int generation = 0);
  ~Timeline();

  // On the wall clock, which hosts share as well as they can.
  static int64_t now_ns();
  void add_call(const Signature& call, const std::string& group, int64_t began_ns) noexcept;
  // Also writes what is pending.
  void add_failure(const char* sentence) noexcept;

 private:
  void add(const std::string& event);
  void flush(Duration patience) noexcept;
  void give_up(int problem) noexcept;

  const Log& log_;
  int row_;
  Duration timeout_;
  TraceFile file_;
  std::mutex mutex_;
  std::string pending_{TraceFile::ending};  // As TraceFile::add takes them.
  size_t next_flush_bytes_;
  bool is_locked_out_ = false;  // The last wait for the lock was in vain.
  bool has_ended_ = false;
};

}  // namespace tutti
