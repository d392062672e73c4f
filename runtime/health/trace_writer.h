// Gathers a rank's events and brings them into the trace file: four times a second, on a thread of its own, and when
// the process exits. Where the file cannot be written, the trace ends early with a warning. Any thread may call.
#pragma once

#include <unistd.h>

#include <boost/intrusive/list_hook.hpp>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "health/trace_file.h"
#include "support/log.h"

namespace tutti {

class TraceWriter : public boost::intrusive::list_base_hook<> {
 public:
  // Runs on the writer's thread before it writes, and must not throw. False puts off a write that is not the last.
  using Prepare = std::function<bool(bool is_last)>;

  // Empties the file, unless it `continues` one.
  TraceWriter(const std::string& path, bool continues, Duration timeout, const Log& log, Prepare prepare);
  // Leaves the file as whole JSON.
  ~TraceWriter();
  TraceWriter(const TraceWriter&) = delete;
  TraceWriter& operator=(const TraceWriter&) = delete;

  // A JSON object without a newline.
  void add(const std::string& event);
  // So that a rank makes events no faster than the disk takes them. It never waits for another rank.
  void write_if_much_is_pending() noexcept;
  // For when the process may be about to be ended. Leaves whole JSON until the next write.
  void write_at_failure() noexcept;

 private:
  static void finish_all_at_exit();
  void write_regularly() noexcept;
  bool sleep(Duration pause);
  void stop_thread();
  void finish() noexcept;
  // These three are for the holder of `file_mutex_`. False where another rank keeps the file's lock.
  bool write(Duration patience) noexcept;
  void take_pending() noexcept;
  void give_up(int problem) noexcept;

  const Log& log_;
  Duration timeout_;
  Prepare prepare_;

  // Taken before `mutex_`, which is never held during a write.
  std::mutex file_mutex_;
  TraceFile file_;
  std::string unwritten_;
  bool owes_closing_ = false;
  bool is_finished_ = false;    // Every write closes the array.
  bool is_locked_out_ = false;  // The last wait for the lock was in vain.

  std::mutex mutex_;
  std::string pending_;
  bool has_ended_ = false;  // Changed under both.

  const pid_t process_ = getpid();
  std::mutex thread_mutex_;
  std::condition_variable thread_news_;
  bool should_stop_ = false;
  bool has_stopped_ = false;
  std::jthread thread_;
};

}  // namespace tutti
