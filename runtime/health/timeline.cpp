#include "health/timeline.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "health/call_text.h"
#include "support/json.h"
#include "support/text.h"
#include "support/types.h"

namespace tutti {
namespace {

constexpr Duration age_of_a_long_call = 250ms;

// glibc has gettid only from 2.30.
long thread_id() { return syscall(SYS_gettid); }

int64_t wall_clock_ns() { return std::chrono::system_clock::now().time_since_epoch() / 1ns; }

std::string event_text(JsonMembers members, JsonMembers arguments) {
  JsonDocument event;
  make_object(make_object(event.root, members)["args"], arguments);
  return json_text(event.root);
}

std::string call_event_text(JsonMembers members, const Signature& call, const std::string& group) {
  return event_text(
      members,
      {{"group", group}, {"sequence", call.sequence}, {"count", call.count}, {"type", type_name(call.plain_type())}});
}

// The library would round the microseconds since 1970 to a double, and write that with an exponent.
std::string with_time(int64_t nanoseconds, std::string event) {
  return event.insert(1, fmt::format(R"("ts":{}.{:03},)", nanoseconds / 1000, nanoseconds % 1000));
}

// Open calls need not nest, so their slices are asynchronous ones. A local id keeps them among the rank's rows.
std::string with_slice_id(int64_t id, std::string event) {
  return event.insert(1, fmt::format(R"("cat":"open call","id2":{{"local":"{:#x}"}},)", id));
}

// Not the call's own name, so that a sum over that counts each call once.
std::string slice_name(const Signature& call) {
  return fmt::format("in {}{}", name_of(call.kind), call.on_device != 0 ? " (GPU)" : "");
}

std::string mark_text(int row, const char* name, JsonMembers arguments) {
  return with_time(
      wall_clock_ns(),
      event_text({{"ph", "i"}, {"s", "p"}, {"name", name}, {"pid", row}, {"tid", thread_id()}}, arguments));
}

}  // namespace

// Each world has rows of its own, as far as 31 bits reach.
Timeline::Timeline(const std::string& pattern, int world_rank, Duration timeout, const Log& log, int generation)
    : row_(generation % 2048 << 20 | world_rank),
      writer_(expand_file_pattern(pattern, world_rank), generation != 0, timeout, log,
              [this](bool is_last) { return show_long_calls(is_last); }) {
  const std::string world = generation == 0 ? "" : fmt::format(" after growth {}", generation);
  writer_.add(event_text({{"ph", "M"}, {"name", "process_name"}, {"pid", row_}},
                         {{"name", fmt::format("rank {} ({}){}", world_rank, host_name(), world)}}));
}

int64_t Timeline::begin_call(const Signature& call, const GroupState& group, Duration ago) noexcept {
  int64_t began_ns = wall_clock_ns() - ago / 1ns;
  const Instant began = Clock::now() - ago;
  const std::lock_guard lock(mutex_);
  has_been_used_ = true;
  while (open_calls_.contains(began_ns)) ++began_ns;
  // Nothing would end it. A failure that this does not see has yet to take the mutex.
  if (group.has_failed()) return began_ns;
  try {
    open_calls_.emplace(began_ns, OpenCall{call, group.id, group.name, began, began + age_of_a_long_call});
  } catch (const std::exception&) {
    // It shows only once it has completed.
  }
  return began_ns;
}

void Timeline::add_call(const Signature& call, const std::string& group, int64_t began_ns) noexcept try {
  const double microseconds = static_cast<double>(std::max<int64_t>(wall_clock_ns() - began_ns, 0)) / 1000;
  drop_call(began_ns, "completed");
  writer_.add(with_time(
      began_ns,
      call_event_text(
          {{"ph", "X"}, {"name", name_of(call.kind)}, {"pid", row_}, {"tid", thread_id()}, {"dur", microseconds}}, call,
          group)));
  writer_.write_if_much_is_pending();
} catch (const std::exception&) {
  // The event is lost.
}

void Timeline::drop_call(int64_t began_ns, const char* outcome) noexcept {
  const std::lock_guard lock(mutex_);
  if (const auto entry = open_calls_.find(began_ns); entry != open_calls_.end()) end(entry, outcome);
}

void Timeline::drop_calls_of(uint64_t group_id) noexcept {
  const std::lock_guard lock(mutex_);
  for (auto entry = open_calls_.begin(); entry != open_calls_.end();)
    entry = entry->second.group_id == group_id ? end(entry, "group destroyed") : std::next(entry);
}

void Timeline::add_failure(uint64_t group_id, const char* sentence) noexcept {
  std::unique_lock lock(mutex_);
  for (auto entry = open_calls_.begin(); entry != open_calls_.end();) {
    const bool has_failed = entry->second.group_id == group_id || entry->second.group_id == gpu_lane_id(group_id);
    if (has_failed) show(*entry);
    entry = has_failed ? end(entry, "failed") : std::next(entry);
  }
  lock.unlock();
  try {
    writer_.add(mark_text(row_, "failure", {{"cause", sentence}}));
  } catch (const std::exception&) {
    // The failure itself is reported elsewhere.
  }
  writer_.write_at_failure();
}

// Perfetto draws a slice without an end only as far as the trace's last event. So the rank leaves a mark whenever a
// long call's age has doubled.
bool Timeline::show_long_calls(bool is_last) noexcept {
  const std::lock_guard lock(mutex_);
  const Instant now = Clock::now();
  bool is_mark_due = false;
  for (auto& entry : open_calls_) {
    OpenCall& open = entry.second;
    if (now < open.next_mark && !is_last) continue;
    open.next_mark = now + (now - open.began);
    show(entry);
    is_mark_due = true;
  }
  try {
    if (is_mark_due) writer_.add(mark_text(row_, "still in a call", {}));
  } catch (const std::exception&) {
    // The next mark does as well.
  }
  return has_been_used_;
}

void Timeline::show(OpenCalls::value_type& entry) noexcept try {
  auto& [began_ns, open] = entry;
  if (open.is_shown) return;
  writer_.add(with_time(
      began_ns, with_slice_id(began_ns, call_event_text({{"ph", "b"}, {"name", slice_name(open.call)}, {"pid", row_}},
                                                        open.call, open.group))));
  open.is_shown = true;
} catch (const std::exception&) {
  // It is tried again with the next mark.
}

Timeline::OpenCalls::iterator Timeline::end(OpenCalls::iterator entry, const char* outcome) noexcept {
  if (const auto& [began_ns, open] = *entry; open.is_shown) {
    try {
      std::string event =
          event_text({{"ph", "e"}, {"name", slice_name(open.call)}, {"pid", row_}}, {{"outcome", outcome}});
      writer_.add(with_time(std::max(wall_clock_ns(), began_ns), with_slice_id(began_ns, std::move(event))));
    } catch (const std::exception&) {
      // The slice stays without an end.
    }
  }
  return open_calls_.erase(entry);
}

}  // namespace tutti
