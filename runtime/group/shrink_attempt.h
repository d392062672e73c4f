// One rank's part in a shrink, for one call. It never blocks. tests/model/membership.pml is its model.
//
// It is Paxos. A member coordinates once it has lost all lower ones. Each phase of its ballot goes down a binomial tree
// and is reported back up, and whoever loses a child serves that one's children. The voters are those that reported in
// the first phase, and every one of them must take part in the others. They must outnumber the other members, or be as
// many and have the lowest. A member is not counted if a voter has cleared it: see peers/witness.h. So the voters of
// two ballots that come to be accepted always have a member in common, who passes the earlier proposal on.
#pragma once

#include <set>

#include "call/membership.h"
#include "group/shrink_contacts.h"

namespace tutti::shrink {

class Attempt {
 public:
  Attempt(Control& control, const Membership& group, Round& round, uint64_t last_completed, Duration timeout,
          bool may_clear);

  // Does what can be done, until the round has its decision. Throws where there is no majority.
  void advance(Duration now);
  // By so many ways that members which die or finalize meanwhile strand nobody.
  void spread_decision();

  std::vector<int> world_ranks_of(const Places& places) const;

 private:
  // This rank's share of one phase.
  struct Task {
    Request request;
    Report report;
    std::set<int> askers;      // World ranks that wait for the report.
    std::set<int> reporters;   // World ranks whose reports are in it.
    std::vector<int> unheard;  // Places of voters that this rank has yet to reach.
    bool is_done = false;
  };

  void read(int from, const Letter& letter);
  void begin(const Request& request);
  void confirm(Task& task);
  bool advance_task();
  bool have_children_reported(int place);
  bool has_reported(int place);
  void look_behind(int place);
  [[noreturn]] void give_up(const Request& request);

  bool has_lost_all_lower();
  bool is_coordinator() const;
  void begin_ballot();
  void conclude_phase();
  void conclude_confirmation(const Places& voters, const Report& report);
  void part(const std::vector<Report::Conflict>& conflicts);
  void end_ballot(Duration pause);

  Control& control_;
  const Membership& group_;
  Round& round_;
  uint64_t last_completed_;
  bool may_clear_;
  Contacts contacts_;
  Duration now_{};
  std::optional<Task> task_;

  // As the coordinator.
  Duration next_ballot_{};
  Proposal proposal_;
  std::set<Report::Conflict> suspected_;
  Places banned_;
  int ballots_without_majority_ = 0;
};

}  // namespace tutti::shrink
