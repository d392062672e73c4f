// One init at a tracker: who has joined, their ranks, their gathers and how it ends. Pure: messages in, messages out.
//
// Workers that ask for a rank are ordered by host and task id, as the rules say, and then by pid. The order of arrival
// matters only among threads with the same task id.
#pragma once

#include <tutti/tutti_tracker.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bootstrap/tracker_wire.h"

namespace tutti::tracker {

// A connection's number. Later connections have higher ones.
using WorkerId = uint64_t;

struct Rules {
  int size = 0;  // 0: the workers say.
  tutti_tracker_order_t order = TUTTI_TRACKER_BY_HOST;
  tutti_tracker_until_t until = TUTTI_TRACKER_UNTIL_FINALIZE;
  // The place of rank 0 is kept for the leader of a growth. Ranks are not those of the job, so messages name none.
  bool is_for_growth = false;
};

// `when` and `how` are phrases.
Error death_of(const Applicant& worker, std::string_view when, std::string_view how);
// From the rest of its `failure`.
Error resignation_of(const Applicant& worker, Reader& failure);

class Meeting {
 public:
  // None of these may call back.
  using Send = std::function<void(WorkerId, const std::string&)>;
  struct Hooks {
    Send send;
    std::function<void(const Error&)> on_failure = [](const Error&) {};
    // The worker's later messages are not for the meeting.
    std::function<void(WorkerId, const Applicant&)> on_start = [](WorkerId, const Applicant&) {};
  };
  Meeting(const Rules& rules, Hooks hooks) : rules_(rules), size_(rules.size), hooks_(std::move(hooks)) {}

  // Throws where the message is garbled or out of turn. The caller then closes the connection and calls `lose`.
  void hear(WorkerId id, std::string_view message);
  // The connection has ended. `how` is a phrase.
  void lose(WorkerId id, std::string_view how);
  // Fails the job and names who is missing. `limit` is the time that has passed, and whose limit it is.
  void give_up(std::string_view limit);
  // Tells the workers, and those that join later. Only the first cause counts.
  void end_with(const Error& cause);

  bool has_assigned_ranks() const { return !by_rank_.empty(); }
  // Whether workers are still to come, be it only to hear of the failure.
  bool expects_workers() const;
  bool is_complete() const { return has_assigned_ranks() && completed_ == by_rank_.size(); }
  const std::optional<Error>& failure() const { return failure_; }

 private:
  enum class Stage { joined, gathering, complete };
  struct Worker {
    WorkerId id;
    Applicant applicant;
    Stage stage = Stage::joined;
    std::optional<std::string> block;
  };

  void admit(WorkerId id, const Applicant& applicant);
  void check_claims(const Applicant& applicant);
  void assign_ranks();
  void take_block(Worker& worker, std::string block);
  std::string describe_missing() const;

  Rules rules_;
  int size_;
  std::string size_source_ = "the tracker";
  Hooks hooks_;
  std::map<WorkerId, Worker> workers_;
  std::map<int, Worker*> claims_;
  std::vector<Worker*> by_rank_;
  int arrivals_ = 0;
  int largest_size_ = 0;
  size_t blocks_ = 0;
  size_t completed_ = 0;
  std::optional<Error> failure_;
};

}  // namespace tutti::tracker
