// Asks every rank, along a binomial tree rooted at the rank that wants to know. Summaries are merged at each step of
// the way back. Whatever the root, a rank talks only to those at a distance of a power of two, unless it must go around
// one that does not answer. Everything runs on the control thread.
#pragma once

#include <functional>
#include <map>

#include "health/job_status.h"
#include "health/meter.h"
#include "peers/control.h"

namespace tutti {

class Census {
 public:
  using Done = std::function<void(const JobStatus&)>;

  Census(const Roster& roster, Control& control, Health& health, Meter& meter);

  // If it throws, nothing has begun. A `done` that runs out of memory is called again.
  void begin(const CensusRequest& request, Done done);
  // Returns when it wants to run again at the latest.
  Instant advance();
  // When this rank last reported to another's watchdog.
  Instant last_asked() const { return last_asked_; }
  // Whether that census was about a collective of this group.
  bool was_asked_about(uint64_t group_id) const {
    return last_request_.sequence != 0 && last_request_.group_id == group_id;
  }

 private:
  // A rank that was asked for itself and the `span - 1` ranks after it.
  struct Branch {
    int span = 0;
    Instant asked;
    bool has_acknowledged = false;
  };
  struct Round {
    CensusRequest request;
    int parent = -1;
    Done done;
    std::map<int, Branch> branches;
    std::map<int, std::pair<Presence, int>> passed_over;  // With the span.
    std::map<int, RankReport> reports;
    JobStatus status;  // It gets the reports only at the root, once all have answered.
  };

  void open(uint64_t id, Round round, int span);
  void ask_below(uint64_t id, Round& round, int rank, int span);
  void answer(uint64_t id, const Round& round);
  void finish(uint64_t id, Round& round);
  void on_request(int from, Reader& body);
  void on_answer(int from, Reader& body);

  const Roster& roster_;
  Control& control_;
  Health& health_;
  Meter& meter_;
  std::map<uint64_t, Round> rounds_;
  Instant last_asked_{};
  ReportRequest last_request_;
};

}  // namespace tutti
