// Whom one call of a shrink can still count on. A member is asked for a sign of life only while the call looks at it,
// so only those members cost a connection. Times count from the start of the call.
#pragma once

#include <map>

#include "group/shrink_letter.h"
#include "peers/control.h"

namespace tutti::shrink {

enum class Standing {
  unknown,  // It has been asked.
  late,     // Its process answers, but it has not called.
  in_call,
  doubtful,  // Silent for a while, so it is time to look behind it.
  lost,
};

class Contacts {
 public:
  // `own` goes with every letter.
  Contacts(Control& control, uint64_t group_id, const Status& own, Duration timeout)
      : control_(control), group_id_(group_id), own_(own), timeout_(timeout) {}

  void set_time(Duration now) { now_ = now; }
  Standing look_at(int world_rank);
  void hear(int world_rank, const Status& status);
  // Those whose last word came from within a call.
  std::vector<int> callers() const;

  void send(int world_rank, Letter letter, Topic topic = Topic::shrink);
  // Once for each of the member's calls.
  void send_once(int world_rank, const Request& request);

 private:
  struct Contact {
    std::optional<Status> status;
    std::optional<Duration> unanswered_since;
    Duration next_question{};
    Step requested;
  };

  Control& control_;
  uint64_t group_id_;
  const Status& own_;
  Duration timeout_;
  Duration now_{};
  std::map<int, Contact> contacts_;
};

}  // namespace tutti::shrink
