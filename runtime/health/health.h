// A rank's groups and stalled calls, as the rest of the job may see them, and the spreading of a group's failure.
// Any thread may call.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <set>

#include "health/group_state.h"
#include "health/report.h"
#include "health/timeline.h"
#include "link/mesh.h"
#include "peers/control.h"
#include "support/latest.h"

namespace tutti {

class Health {
 public:
  Health(const Roster& roster, Control& control, Mesh& mesh, const Settings& settings, const Log& log);

  // The state must stay in place until it is removed.
  void add(GroupState& group);
  void remove(const GroupState& group);

  // These do nothing where the group has already failed: the first cause stays.
  // A `dead_rank` also fails the other groups that it is in. Without memory the group fails here all the same, and the
  // other members are told once there is some, even if the group has been removed by then.
  void fail(GroupState& group, const Error& cause, int dead_rank = TUTTI_NO_RANK) noexcept;
  // The same for tutti_group_abort, which also ends the waits for new groups.
  void abort(GroupState& group, const Error& cause) noexcept;
  // The same for tutti_group_leave: the group fails here alone, and a member that waits for this rank is told
  // `farewell` when it asks. That is a phrase to follow the rank's name. It throws only before it has changed anything.
  void leave(GroupState& group, const Error& cause, const std::string& farewell);
  // Empty unless this rank has left the group, which may be among the last 256 such that it has destroyed.
  std::string farewell_of(uint64_t group_id) const;
  // Of a member that has left only this group.
  void note_departure(uint64_t group_id, int member, const Departure& departure);
  std::optional<Departure> departure_from(const GroupState& group, int member) const;
  // Fails a group, of which this rank need not be a member, through the world rank `member`.
  void fail_through(int member, uint64_t group_id, const Error& cause);
  // This rank has failed to make a group that other members may have. It needs no memory.
  void give_up_group(uint64_t group_id, const Error& cause) noexcept;
  // For a member that waits for this rank in a group that is not here.
  void tell_if_given_up(int member, uint64_t group_id);
  // For one that waits in a group that has failed here. The members between the two may have left, and pass on nothing.
  void tell_if_failed(int member, uint64_t group_id);
  bool has_seen_failure() const { return has_seen_failure_; }
  // Whether some rank of the job is known to be lost, and so will not come to the launcher's shutdown.
  bool has_lost_a_rank() const { return has_lost_a_rank_ || control_.has_lost_a_rank(); }
  void note_lost_rank() { has_lost_a_rank_ = true; }

  // Shows a call's wait to the watchdog for as long as it lives.
  class StallNote {
   public:
    StallNote(Health& health, Stall stall, bool by_caller);
    ~StallNote();
    StallNote(const StallNote&) = delete;
    StallNote& operator=(const StallNote&) = delete;
    void set_waited(Duration waited);

   private:
    Health& health_;
    std::list<std::pair<Stall, bool>>::iterator entry_;
  };
  std::vector<Stall> stalls() const;

  // Streams that have a call of this rank at their head, and threads that wait for such a stream.
  std::atomic<int> busy_streams{0};
  std::atomic<int> stream_waiters{0};
  class Counted {
   public:
    explicit Counted(std::atomic<int>& count) : count_(count) { ++count_; }
    ~Counted() { --count_; }
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;

   private:
    std::atomic<int>& count_;
  };

  std::atomic<int64_t>& nanoseconds_waited_for(int world_rank) { return waits_[static_cast<size_t>(world_rank)]; }
  // Shows each group to `visit`, under a lock. Gives the sum over those that were destroyed.
  template <typename Visit>
  CallCounters::Total visit_groups(Visit visit) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, entry] : groups_) visit(std::as_const(*entry.group));
    return of_destroyed_groups_;
  }

  RankReport report(const ReportRequest& request) const;
  // One group's part of a report. A group that was destroyed lately is still known, with a size of 0.
  std::optional<GroupReport> report_group(const ReportRequest& request) const;

  // Null unless a trace file is written.
  Timeline* timeline() const { return timeline_.get(); }

 private:
  struct Notice {
    Error cause;
    int dead_rank;
  };
  struct Entry {
    GroupState* group;     // Not valid once the entry is in `removed_`.
    std::set<int> untold;  // The neighbours that have not heard of a failure from this rank.
    std::optional<Notice> owed;
    std::map<int, Departure> departures;
  };

  void record(GroupState& group, const Error& cause, int dead_rank, Level level) noexcept;
  void tell_neighbours(uint64_t group_id, Entry& entry);
  Instant tell_what_is_owed();
  void on_notice(uint64_t group_id, const Error& cause, int dead_rank);
  void fail_groups_with(int dead_rank) noexcept;
  RankReport make_report(const ReportRequest& request) const;
  void write_history() const noexcept;

  const Roster& roster_;
  Control& control_;
  Mesh& mesh_;
  const Log& log_;
  std::string history_folder_;
  std::unique_ptr<Timeline> timeline_;
  // For when there is no memory to name the rank.
  const Error death_of_a_member_{TUTTI_ERROR_PEER, "A member of the group has died, or exited without finalizing."};

  std::vector<std::atomic<int64_t>> waits_ = decltype(waits_)(roster_.ranks.size());
  std::atomic<bool> has_seen_failure_{false};
  std::atomic<bool> has_lost_a_rank_{false};
  mutable std::mutex mutex_;
  std::map<uint64_t, Entry> groups_;
  std::map<uint64_t, Entry> removed_;  // Those that still owe a notice.
  CallCounters::Total of_destroyed_groups_;
  std::atomic<bool> owes_notices_{false};
  std::deque<std::pair<GroupReport, std::optional<Error>>> destroyed_;  // With the cause of a failure.
  std::map<uint64_t, std::string> farewells_;                           // By gpu_lane_id() too.
  Latest<uint64_t, 256> left_and_destroyed_;                            // Their farewells are kept.
  // A group can fail on one member while another is still returning from its creation.
  std::deque<std::pair<uint64_t, Error>> early_notices_;
  std::list<std::pair<Stall, bool>> stalls_;  // With whether it is the application's thread that waits.
  uint64_t stall_count_ = 0;
  Latest<std::pair<uint64_t, Error>, 16> given_up_;
};

}  // namespace tutti
