// One job at a tracker: who has joined, their ranks, their gathers and how it ends. Pure: messages in, messages out.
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
};

// `when` and `how` are phrases.
Error death_of(const Applicant& worker, std::string_view when, std::string_view how);

class Meeting {
 public:
  // Neither must call back. `report` gets the job's failure, and each death past init, after which the job may go on.
  using Send = std::function<void(WorkerId, const std::string&)>;
  using Report = std::function<void(const Error& cause, bool is_death)>;
  Meeting(const Rules& rules, Send send, Report report)
      : rules_(rules), size_(rules.size), send_(std::move(send)), report_(std::move(report)) {}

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
  enum class Stage { joined, gathering, started, complete };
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
  void advance(Worker& worker, Stage from, Stage to);
  std::string describe_missing() const;

  Rules rules_;
  int size_;
  std::string size_source_ = "the tracker";
  Send send_;
  Report report_;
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
