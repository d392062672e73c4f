// Runs the rounds of all ranks with no buffering: a message passes only while both ends are in its rounds.
// Steps wait for nothing but each other, so if this order ends, every order does.
#pragma once

#include "plan/verify/subject.h"

namespace tutti::plan {

// One of the leaders in a reduction by the network.
struct Leader {
  int rank;
  const Step* step;
};

// What the steps act on.
class Effects {
 public:
  virtual ~Effects() = default;
  virtual void begin_round(int /*rank*/) {}
  virtual void run_local(int /*rank*/, const Step& /*step*/) {}
  virtual void deliver(int sender, const Step& send, int receiver, const Step& receive) = 0;
  virtual void reduce_in_network(std::span<const Leader> /*leaders*/) {}
  virtual void check_result() const = 0;
};

// The plans must have passed check_form(). Throws a Fault for messages that do not match, and for a deadlock.
void run_schedule(const Subject& subject, Effects& effects);

}  // namespace tutti::plan
