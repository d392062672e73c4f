#include "health/health.h"

#include <algorithm>
#include <set>

#include "health/history_file.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr size_t most_early_notices = 64;
constexpr size_t most_destroyed_groups = 8;
// Stands for the dead rank in the notice of an abort.
constexpr int by_abort = -2;

Writer notice_of(uint64_t group_id, const Error& cause, int dead_rank) {
  Writer notice;
  put_error(notice.put(group_id).put(dead_rank), cause);
  return notice;
}

}  // namespace

Health::Health(const Roster& roster, Control& control, Mesh& mesh, const Settings& settings, const Log& log)
    : roster_(roster), control_(control), mesh_(mesh), log_(log), history_folder_(settings.text("TUTTI_HISTORY_DIR")) {
  if (!history_folder_.empty()) prepare_history_folder(history_folder_);
  if (const char* pattern = settings.find("TUTTI_TRACE_FILE"))
    timeline_ = std::make_unique<Timeline>(pattern, roster.own_rank, settings.duration("TUTTI_TIMEOUT"), log,
                                           roster.generation);
  control.subscribe(Topic::group_failed, [this](int /*from*/, Reader& body, Descriptor) {
    const auto group_id = body.get<uint64_t>();
    const int dead_rank = body.get<int>();
    on_notice(group_id, get_error(body),
              dead_rank >= by_abort && dead_rank < roster_.size() ? dead_rank : TUTTI_NO_RANK);
  });
  control.add_chore([this](std::vector<pollfd>&) { return tell_what_is_owed(); });
}

void Health::add(GroupState& group) {
  const std::lock_guard lock(mutex_);
  groups_.emplace(group.id, Entry{&group, neighbours_in(group.world_ranks, group.rank)});
  for (const auto& [id, cause] : early_notices_) {
    if (id == group.id) record(group, cause, TUTTI_NO_RANK, Level::info);
  }
}

void Health::remove(const GroupState& group) {
  if (timeline_) timeline_->drop_calls_of(group.id);
  const std::lock_guard lock(mutex_);
  of_destroyed_groups_ += group.counters.total(Clock::now());
  if (auto node = groups_.extract(group.id); node && node.mapped().owed) removed_.insert(std::move(node));
  if (farewells_.contains(group.id)) {
    if (const std::optional<uint64_t> oldest = left_and_destroyed_.add(group.id)) {
      farewells_.erase(*oldest);
      farewells_.erase(gpu_lane_id(*oldest));
    }
  }
  try {
    if (destroyed_.size() == most_destroyed_groups) destroyed_.pop_front();
    destroyed_.emplace_back(group.report({.depth = 2}),
                            group.has_failed() ? std::optional(group.cause()) : std::nullopt);
    destroyed_.back().first.size = 0;
  } catch (const std::bad_alloc&) {
    // A rank that waits in the group then learns at the timeout.
  }
}

void Health::fail(GroupState& group, const Error& cause, int dead_rank) noexcept {
  const std::lock_guard lock(mutex_);
  record(group, cause, dead_rank, Level::error);
  fail_groups_with(dead_rank);
}

void Health::abort(GroupState& group, const Error& cause) noexcept {
  fail(group, cause, by_abort);
  ++group.aborts_;
}

void Health::leave(GroupState& group, const Error& cause, const std::string& farewell) {
  decltype(farewells_) own{{group.id, farewell}, {gpu_lane_id(group.id), farewell}};
  const std::lock_guard lock(mutex_);
  farewells_.merge(own);
  if (!group.has_failed()) groups_.at(group.id).untold.clear();
  record(group, cause, TUTTI_NO_RANK, Level::info);
  ++group.aborts_;
}

std::string Health::farewell_of(uint64_t group_id) const {
  const std::lock_guard lock(mutex_);
  const auto found = farewells_.find(group_id);
  return found == farewells_.end() ? "" : found->second;
}

void Health::note_departure(uint64_t group_id, int member, const Departure& departure) {
  const std::lock_guard lock(mutex_);
  if (const auto found = groups_.find(group_id); found != groups_.end())
    found->second.departures.insert_or_assign(member, departure);
}

std::optional<Departure> Health::departure_from(const GroupState& group, int member) const {
  const std::lock_guard lock(mutex_);
  for (const uint64_t id : {group.id, gpu_lane_id(group.id)}) {
    const auto entry = groups_.find(id);
    if (entry == groups_.end()) continue;
    if (const auto found = entry->second.departures.find(member); found != entry->second.departures.end())
      return found->second;
  }
  return {};
}

void Health::fail_through(int member, uint64_t group_id, const Error& cause) {
  if (member == roster_.own_rank) return on_notice(group_id, cause, TUTTI_NO_RANK);
  control_.post(member, Topic::group_failed, notice_of(group_id, cause, TUTTI_NO_RANK));
}

void Health::give_up_group(uint64_t group_id, const Error& cause) noexcept {
  const std::lock_guard lock(mutex_);
  given_up_.add({group_id, cause});
}

void Health::tell_if_given_up(int member, uint64_t group_id) {
  const std::lock_guard lock(mutex_);
  for (const auto& group : given_up_.places()) {
    if (!group || group->first != group_id) continue;
    const Error cause(group->second.code(), fmt::format("World {} lacks this group, since making it failed: {}",
                                                        roster_.describe(roster_.own_rank), group->second.what()));
    control_.post(member, Topic::group_failed, notice_of(group_id, cause, TUTTI_NO_RANK));
  }
}

void Health::tell_if_failed(int member, uint64_t group_id) {
  const std::lock_guard lock(mutex_);
  const auto tell = [&](uint64_t id, const Error& cause) {
    if ((id == group_id || gpu_lane_id(id) == group_id) && !farewells_.contains(id))
      control_.post(member, Topic::group_failed, notice_of(id, cause, TUTTI_NO_RANK));
  };
  for (const auto& [id, entry] : groups_) {
    if (entry.group->has_failed()) tell(id, entry.group->cause());
  }
  for (const auto& [group, cause] : destroyed_) {
    if (cause) tell(group.id, *cause);
  }
}

void Health::record(GroupState& group, const Error& cause, int dead_rank, Level level) noexcept {
  if (group.has_failed()) return;
  try {
    group.cause_.emplace(cause.code(), printable(cause.what(), max_sentence_bytes));
  } catch (const std::bad_alloc&) {
    group.cause_.emplace(cause);
  }
  const Error& kept = *group.cause_;
  // Release: publishes the cause to the acquire in has_failed().
  group.failed_.store(true, std::memory_order_release);
  has_seen_failure_ = true;
  if (dead_rank == by_abort) ++group.aborts_;
  log_.write(level, Subsystem::health, "{}", kept.what());
  mesh_.discard(group.id);
  if (const auto found = groups_.find(group.id); found != groups_.end()) {
    found->second.owed = {kept, dead_rank};
    try {
      tell_neighbours(group.id, found->second);
    } catch (const std::bad_alloc&) {
      owes_notices_ = true;
      control_.wake();
    }
  }
  // At once, since a program tends to exit on an error. The failing call waits for this lock before it returns.
  write_history();
  if (timeline_) timeline_->add_failure(group.id, kept.what());
}

void Health::tell_neighbours(uint64_t group_id, Entry& entry) {
  if (!entry.owed) return;
  const Writer notice = notice_of(group_id, entry.owed->cause, entry.owed->dead_rank);
  for (auto rank = entry.untold.begin(); rank != entry.untold.end(); rank = entry.untold.erase(rank))
    control_.post(*rank, Topic::group_failed, notice);
  entry.owed.reset();
}

Instant Health::tell_what_is_owed() {
  if (!owes_notices_) return Instant::max();
  const std::lock_guard lock(mutex_);
  for (auto* entries : {&groups_, &removed_}) {
    for (auto& [id, entry] : *entries) tell_neighbours(id, entry);
  }
  removed_.clear();
  owes_notices_ = false;
  write_history();
  return Instant::max();
}

void Health::on_notice(uint64_t group_id, const Error& cause, int dead_rank) {
  const std::lock_guard lock(mutex_);
  if (const auto found = groups_.find(group_id); found != groups_.end()) {
    record(*found->second.group, cause, dead_rank, Level::info);
  } else {
    // A group that was destroyed here may still have a peer's sends stuck on the connection.
    mesh_.discard(group_id);
    if (early_notices_.size() == most_early_notices) early_notices_.pop_front();
    early_notices_.emplace_back(group_id, cause);
  }
  fail_groups_with(dead_rank);
}

void Health::fail_groups_with(int dead_rank) noexcept {
  if (dead_rank < 0 || dead_rank == roster_.own_rank) return;
  has_lost_a_rank_ = true;
  for (const auto& [id, entry] : groups_) {
    GroupState& group = *entry.group;
    if (group.has_failed() ||
        std::find(group.world_ranks.begin(), group.world_ranks.end(), dead_rank) == group.world_ranks.end())
      continue;
    try {
      record(group,
             {TUTTI_ERROR_PEER, fmt::format("Group \"{}\": world {} has died, or exited without finalizing.",
                                            group.name, roster_.describe(dead_rank))},
             dead_rank, Level::info);
    } catch (const std::bad_alloc&) {
      record(group, death_of_a_member_, dead_rank, Level::info);
    }
  }
}

Health::StallNote::StallNote(Health& health, Stall stall, bool by_caller) : health_(health) {
  const std::lock_guard lock(health.mutex_);
  stall.id = ++health.stall_count_;
  entry_ = health.stalls_.emplace(health.stalls_.end(), std::move(stall), by_caller);
  health.control_.wake();
}

Health::StallNote::~StallNote() {
  const std::lock_guard lock(health_.mutex_);
  health_.stalls_.erase(entry_);
}

void Health::StallNote::set_waited(Duration waited) {
  const std::lock_guard lock(health_.mutex_);
  entry_->first.waited_ms = waited / 1ms;
}

std::vector<Stall> Health::stalls() const {
  const std::lock_guard lock(mutex_);
  std::vector<Stall> stalls;
  for (const auto& [stall, by_caller] : stalls_) stalls.push_back(stall);
  return stalls;
}

RankReport Health::report(const ReportRequest& request) const {
  const std::lock_guard lock(mutex_);
  return make_report(request);
}

RankReport Health::make_report(const ReportRequest& request) const {
  RankReport report{.rank = roster_.own_rank, .host = roster_.host_name_of(roster_.own_rank), .pid = getpid()};
  for (const auto& [id, entry] : groups_) {
    if (request.sequence == 0 || id == request.group_id) report.groups.push_back(entry.group->report(request));
  }
  int stalled_streams = 0;
  for (const auto& [stall, by_caller] : stalls_) {
    report.stalls.push_back(stall);
    stalled_streams += by_caller ? 0 : 1;
  }
  const bool caller_waits = stalled_streams < static_cast<int>(stalls_.size()) || stream_waiters > 0;
  report.is_blocked = caller_waits && stalled_streams == busy_streams;
  return report;
}

std::optional<GroupReport> Health::report_group(const ReportRequest& request) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = groups_.find(request.group_id); found != groups_.end())
    return found->second.group->report(request);
  for (const auto& [group, cause] : destroyed_) {
    if (group.id == request.group_id) return group;
  }
  return {};
}

void Health::write_history() const noexcept {
  if (history_folder_.empty()) return;
  try {
    write_history_file(history_folder_, roster_.job_id(), roster_.size(), make_report({.depth = CallLog::capacity}));
  } catch (const std::exception& error) {
    log_.write(Level::warn, Subsystem::health, "The history was not saved: {}", error.what());
  }
}

}  // namespace tutti
