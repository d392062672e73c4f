// Collects every rank's report along a binomial tree rooted at the rank that asks. Whatever the root, a rank talks only
// to those at a distance of a power of two, unless it must go around one that does not answer.
// Everything runs on the control thread.
#pragma once

#include <functional>
#include <map>

#include "health/report.h"
#include "peers/control.h"

namespace tutti {

class Census {
 public:
  using Reporter = std::function<RankReport(const ReportRequest&)>;
  using Done = std::function<void(const JobReport&)>;

  Census(const Roster& roster, Control& control, Reporter reporter);

  // If it throws, nothing has begun. A `done` that runs out of memory is called again.
  void begin(const ReportRequest& request, Done done);
  // Returns when it wants to run again at the latest.
  Instant advance();
  // When this rank last reported to another's census.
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
    ReportRequest request;
    int parent = -1;
    Done done;
    std::map<int, Branch> branches;
    std::map<int, RankReport> reports;
    JobReport job;  // At the root, once all have answered.
  };

  void open(uint64_t id, Round round, int span);
  void ask_below(uint64_t id, Round& round, int rank, int span);
  void finish(uint64_t id, Round& round);
  void on_request(int from, Reader& body);
  void on_answer(int from, Reader& body);

  const Roster& roster_;
  Control& control_;
  Reporter reporter_;
  std::map<uint64_t, Round> rounds_;
  Instant last_asked_{};
  ReportRequest last_request_;
};

}  // namespace tutti
