#include "health/timeline.h"

#include <cstring>

#include "health/call_text.h"
#include "support/json.h"
#include "support/text.h"
#include "support/types.h"

namespace tutti {
namespace {

constexpr size_t flush_bytes = 256 << 10;
constexpr size_t most_pending_bytes = 32 << 20;
constexpr Duration lock_patience_at_failure = 250ms;
constexpr Duration lock_patience_at_end = 3s;

std::string event_text(JsonMembers members, JsonMembers arguments) {
  JsonDocument event;
  make_object(make_object(event.root, members)["args"], arguments);
  return json_text(event.root);
}

// The library would round the microseconds since 1970 to a double, and write that with an exponent.
std::string with_time(int64_t nanoseconds, std::string event) {
  return event.insert(1, fmt::format(R"("ts":{}.{:03},)", nanoseconds / 1000, nanoseconds % 1000));
}

}  // namespace

// Each world has rows of its own, as far as 31 bits reach.
Timeline::Timeline(const std::string& pattern, int world_rank, Duration timeout, const Log& log, int generation)
    : log_(log),
      row_(generation % 2048 << 20 | world_rank),
      timeout_(timeout),
      file_(expand_file_pattern(pattern, world_rank)),
      next_flush_bytes_(flush_bytes) {
  if (const int problem = generation == 0 || file_.is_empty() ? file_.start_over() : 0) give_up(problem);
  const std::string world = generation == 0 ? "" : fmt::format(" after growth {}", generation);
  add(event_text({{"ph", "M"}, {"name", "process_name"}, {"pid", row_}},
                 {{"name", fmt::format("rank {} ({}){}", world_rank, host_name(), world)}}));
}

Timeline::~Timeline() {
  flush(lock_patience_at_end);
  if (!has_ended_ && pending_ != TraceFile::ending) give_up(EWOULDBLOCK);
}

int64_t Timeline::now_ns() { return std::chrono::system_clock::now().time_since_epoch() / 1ns; }

void Timeline::add_call(const Signature& call, const std::string& group, int64_t began_ns) noexcept try {
  const double microseconds = static_cast<double>(std::max<int64_t>(now_ns() - began_ns, 0)) / 1000;
  const std::string event = with_time(
      began_ns,
      event_text({{"ph", "X"}, {"name", name_of(call.kind)}, {"pid", row_}, {"tid", gettid()}, {"dur", microseconds}},
                 {{"group", group},
                  {"sequence", call.sequence},
                  {"count", call.count},
                  {"type", type_name(call.plain_type())}}));
  const std::lock_guard lock(mutex_);
  add(event);
  if (pending_.size() >= next_flush_bytes_) flush({});
} catch (const std::exception&) {
  // Without memory the event is lost, and the call goes on.
}

void Timeline::add_failure(const char* sentence) noexcept {
  const std::lock_guard lock(mutex_);
  try {
    add(with_time(now_ns(), event_text({{"ph", "i"}, {"s", "p"}, {"name", "failure"}, {"pid", row_}, {"tid", gettid()}},
                                       {{"cause", sentence}})));
  } catch (const std::exception&) {
    // The failure itself is reported elsewhere.
  }
  // Many groups may fail in a row, and only the first waits.
  flush(is_locked_out_ ? Duration{} : lock_patience_at_failure);
}

void Timeline::add(const std::string& event) {
  if (!has_ended_) pending_.insert(pending_.size() - TraceFile::ending.size(), ",\n" + event);
}

void Timeline::flush(Duration patience) noexcept {
  if (has_ended_ || pending_ == TraceFile::ending) return;
  const int problem = file_.add(pending_, patience, timeout_);
  if (problem == 0) {
    pending_ = TraceFile::ending;
    next_flush_bytes_ = flush_bytes;
    is_locked_out_ = false;
  } else if (problem == EWOULDBLOCK && pending_.size() < most_pending_bytes) {
    next_flush_bytes_ = pending_.size() + flush_bytes / 16;
    is_locked_out_ |= patience > Duration{};
  } else {
    give_up(problem);
  }
}

void Timeline::give_up(int problem) noexcept {
  has_ended_ = true;
  std::string().swap(pending_);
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
