#include "health/timeline.h"

#include <fcntl.h>
#include <sys/file.h>

#include "health/call_text.h"
#include "support/text.h"
#include "support/types.h"

namespace tutti {
namespace {

constexpr size_t flush_bytes = 256 << 10;
constexpr std::string_view ending = "\n]\n";

std::string json_text(std::string_view text) {
  std::string json = "\"";
  for (const char letter : text) {
    const bool is_plain = letter != '"' && letter != '\\' && static_cast<unsigned char>(letter) >= ' ';
    json += is_plain ? std::string(1, letter) : fmt::format("\\u{:04x}", static_cast<int>(letter));
  }
  return json + '"';
}

std::string microseconds(int64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

}  // namespace

Timeline::Timeline(const std::string& pattern, int world_rank, const Log& log) : log_(log), world_rank_(world_rank) {
  const std::string path = expand_file_pattern(pattern, world_rank);
  file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file_) {
    const std::string cause = describe_errno(errno);
    fail(TUTTI_ERROR_SETTING, "Cannot open {}, which TUTTI_TRACE_FILE names: {}.", path, cause);
  }
  pending_ = fmt::format(R"(,{{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})", world_rank,
                         json_text(fmt::format("rank {} ({})", world_rank, host_name())));
}

Timeline::~Timeline() { flush(); }

int64_t Timeline::now_ns() { return std::chrono::system_clock::now().time_since_epoch() / 1ns; }

void Timeline::add_call(const Signature& call, const std::string& group, int64_t began_ns) noexcept try {
  const int64_t duration_ns = std::max<int64_t>(now_ns() - began_ns, 0);
  const std::lock_guard lock(mutex_);
  pending_ += fmt::format(
      ",\n"
      R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{},"dur":{},"args":{{"group":{},"sequence":{},"count":{},"type":"{}"}}}})",
      name_of(call.kind), world_rank_, gettid(), microseconds(began_ns), microseconds(duration_ns), json_text(group),
      call.sequence, call.count, type_name(call.type));
  if (pending_.size() >= flush_bytes) flush();
} catch (const std::exception&) {
  // Without memory the event is lost, and the call goes on.
}

void Timeline::add_failure(const std::string& sentence) noexcept try {
  const std::lock_guard lock(mutex_);
  pending_ += fmt::format(
      ",\n"
      R"({{"ph":"i","s":"p","name":"failure","pid":{},"tid":{},"ts":{},"args":{{"cause":{}}}}})",
      world_rank_, gettid(), microseconds(now_ns()), json_text(sentence));
  flush();
} catch (const std::exception&) {
  // The failure itself is reported elsewhere.
}

// Overwrites the closing bracket, under a lock that the other ranks take too.
void Timeline::flush() {
  if (pending_.empty() || !file_) return pending_.clear();
  flock(file_.get(), LOCK_EX);
  const off_t end = lseek(file_.get(), 0, SEEK_END);
  const bool is_new = end < static_cast<off_t>(ending.size());
  if (is_new) pending_[0] = '[';
  const off_t start = is_new ? 0 : end - static_cast<off_t>(ending.size());
  const bool is_written =
      pwrite(file_.get(), pending_.data(), pending_.size(), start) == static_cast<ssize_t>(pending_.size()) &&
      pwrite(file_.get(), ending.data(), ending.size(), start + static_cast<off_t>(pending_.size())) > 0;
  flock(file_.get(), LOCK_UN);
  pending_.clear();
  if (is_written) return;
  log_.write(Level::warn, Subsystem::health,
             "The trace ends here, since its file cannot be written. Is the disk full?");
  file_ = {};
}

}  // namespace tutti
