// Lets a newcomer learn from any member that its growth stands, for when the leader cannot tell it. A member whose
// growth has failed ends the new world, so there is no word for that. Any thread may call, except where noted.
#pragma once

#include <atomic>

#include "link/question.h"
#include "peers/control.h"

namespace tutti {

class GrowthOutcome {
 public:
  // That of the world which the growth has made.
  GrowthOutcome(Control& control, const Roster& roster) : control_(control), own_rank_(roster.own_rank) {}

  // On a member, once the members have agreed.
  void note_standing() { stands_ = true; }
  bool stands() const { return stands_; }
  // On the control thread.
  void hear(int from, Question question);
  // On one thread of a newcomer, again and again. It never blocks. False once all members have left the world.
  bool inquire(int members);

 private:
  Control& control_;
  int own_rank_;
  std::atomic<bool> stands_{false};
  Stopwatch inquiring_;
  Duration next_round_{};
  int rounds_ = 0;
};

}  // namespace tutti
