#include "health/trace_writer.h"

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <cstdlib>
#include <cstring>

#include "support/thread.h"

namespace tutti {
namespace {

constexpr Duration trace_write_interval = 250ms;
constexpr Duration first_lock_retry = 2ms;
constexpr size_t flush_bytes = 256 << 10;
constexpr size_t most_pending_bytes = 32 << 20;
constexpr Duration lock_patience_at_failure = 250ms;
constexpr Duration lock_patience_at_end = 3s;

struct TraceWriters {
  std::mutex mutex;
  boost::intrusive::list<TraceWriter> living;
  // A forked child must not touch the mutex, unless it has made a writer of its own.
  std::atomic<pid_t> process{0};
};

// Never destroyed, since a program may finalize in its own exit handler.
TraceWriters& trace_writers() {
  static auto* const writers = new TraceWriters;
  return *writers;
}

}  // namespace

TraceWriter::TraceWriter(const std::string& path, bool continues, Duration timeout, const Log& log, Prepare prepare)
    : log_(log), timeout_(timeout), prepare_(std::move(prepare)), file_(path) {
  if (const int problem = !continues || file_.is_empty() ? file_.start_over() : 0) give_up(problem);
  TraceWriters& writers = trace_writers();
  [[maybe_unused]] static const int registered = std::atexit(finish_all_at_exit);
  thread_ = start_thread("tutti-trace", [this] { write_regularly(); });
  const std::lock_guard lock(writers.mutex);
  writers.living.push_back(*this);
  writers.process = process_;
}

TraceWriter::~TraceWriter() {
  {
    TraceWriters& writers = trace_writers();
    const std::lock_guard lock(writers.mutex);
    writers.living.erase(writers.living.iterator_to(*this));
  }
  stop_thread();
  // It may have ended earlier, in exit().
  if (thread_.joinable()) thread_.join();
  finish();
}

// The writers' threads do the work, and get limited time: a signal handler may have called exit() with a lock held.
void TraceWriter::finish_all_at_exit() {
  TraceWriters& writers = trace_writers();
  if (writers.process != getpid()) return;
  const Instant deadline = Clock::now() + lock_patience_at_end + 1s;
  std::unique_lock lock(writers.mutex, std::try_to_lock);
  while (!lock && Clock::now() < deadline && !lock.try_lock()) std::this_thread::sleep_for(1ms);
  if (!lock) return;
  for (TraceWriter& writer : writers.living) {
    if (writer.process_ != getpid()) continue;
    writer.stop_thread();
    std::unique_lock thread_lock(writer.thread_mutex_);
    if (writer.thread_news_.wait_until(thread_lock, deadline, [&] { return writer.has_stopped_; }))
      writer.thread_.join();
  }
}

void TraceWriter::stop_thread() {
  const std::lock_guard lock(thread_mutex_);
  should_stop_ = true;
  thread_news_.notify_all();
}

// False where the thread should stop.
bool TraceWriter::sleep(Duration pause) {
  std::unique_lock lock(thread_mutex_);
  return !thread_news_.wait_for(lock, pause, [&] { return should_stop_; });
}

void TraceWriter::write_regularly() noexcept {
  // Ranks begin together, so those that share a file tend to meet at its lock.
  for (Duration pause = trace_write_interval, retry = first_lock_retry; sleep(pause);) {
    if (!prepare_(false)) continue;
    const std::lock_guard lock(file_mutex_);
    const bool has_written = write({});
    pause = has_written ? trace_write_interval : retry;
    retry = has_written ? first_lock_retry : std::min(retry * 5 / 4, trace_write_interval);
  }
  prepare_(true);
  finish();
  const std::lock_guard lock(thread_mutex_);
  has_stopped_ = true;
  thread_news_.notify_all();
}

void TraceWriter::finish() noexcept {
  const std::lock_guard lock(file_mutex_);
  owes_closing_ = !std::exchange(is_finished_, true);
  // Without events to lose, the closing is left to the rank that has the lock.
  if (!write(lock_patience_at_end) && !unwritten_.empty()) give_up(EWOULDBLOCK);
}

void TraceWriter::add(const std::string& event) {
  const std::string line = "," + event + "\n";
  const std::lock_guard lock(mutex_);
  if (!has_ended_) pending_ += line;
}

void TraceWriter::write_if_much_is_pending() noexcept {
  if (const std::lock_guard lock(mutex_); pending_.size() < flush_bytes) return;
  const std::lock_guard lock(file_mutex_);
  write({});
}

void TraceWriter::write_at_failure() noexcept {
  const std::lock_guard lock(file_mutex_);
  owes_closing_ = true;
  // Many groups may fail in a row, and only the first waits.
  is_locked_out_ = !write(is_locked_out_ ? Duration{} : lock_patience_at_failure);
}

void TraceWriter::take_pending() noexcept try {
  const std::lock_guard lock(mutex_);
  if (unwritten_.empty()) return unwritten_.swap(pending_);
  unwritten_ += pending_;
  pending_.clear();
} catch (const std::exception&) {
  // Without memory they go with the next write.
}

bool TraceWriter::write(Duration patience) noexcept {
  take_pending();
  if (has_ended_ || (unwritten_.empty() && !owes_closing_)) return true;
  const auto ending = owes_closing_ || is_finished_ ? TraceFile::Ending::closed : TraceFile::Ending::open;
  const int problem = file_.add(unwritten_, ending, patience, timeout_);
  if (problem == EWOULDBLOCK && unwritten_.size() < most_pending_bytes) return false;
  if (problem != 0) give_up(problem);
  unwritten_.clear();
  owes_closing_ = is_locked_out_ = false;
  return true;
}

void TraceWriter::give_up(int problem) noexcept {
  std::string().swap(unwritten_);
  {
    const std::lock_guard lock(mutex_);
    has_ended_ = true;
    std::string().swap(pending_);
  }
  if (problem == EWOULDBLOCK) {
    return log_.write(Level::warn, Subsystem::health,
                      "This rank's trace ends early, since another process keeps the file's lock. Put %r into "
                      "TUTTI_TRACE_FILE to give each rank a file.");
  }
  log_.write(
      Level::warn, Subsystem::health,
      "This rank's trace ends early, since its file cannot be written: {}. Check the disk's space and `ulimit -f`.",
      std::strerror(problem));
}

}  // namespace tutti
