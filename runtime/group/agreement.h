// Lets the members of a new group, and only they, agree on its name, list and id.
//
// The members form a tree. Each proposes its list to its parent; readiness goes up, the id comes down, and a second
// round makes sure that nobody returns while another member is still comparing lists. So a proposal that differs from
// the list being compared always belongs to the same call, and is an error. A rank that fails tells its confidants
// once, which pass it on, and takes that back from those that have not read it when it tries again. In a small group
// all members are confidants, and in a large one O(log N) of them.
#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <set>

#include "engine/waiter.h"
#include "group/letter_transport.h"

namespace tutti {

class Agreement {
 public:
  Agreement(const Roster& roster, Control& control, Mesh& mesh, const Pace& pace);

  // Blocks until every member has called, and returns the group's id. Calls with different names may overlap.
  uint64_t agree(const std::string& name, const std::vector<int>& world_ranks, ControlWaiter& waiter);

 private:
  enum class Say : uint8_t { propose, ask, differs, ready, agreed, confirmed, released, failed, retract, retracted };

  struct Letter {
    int from = 0;
    Say say = Say::propose;
    uint64_t number = 0;  // The id, a failure's code, or the number of the attempt that asks.
    std::string text;     // The list, or a failure's sentence.
    Instant came_at = Clock::now();
  };
  struct Inbox {
    std::list<Letter> letters;
    // Members whose word of an attempt that has failed here is still to come. Until then their letters belong to it.
    std::multiset<int> behind;
    Instant failed_at{};
    // An attempt has written to others, so a failure that arrives is that of this attempt, and stands.
    bool is_underway = false;
  };
  class Attempt;

  void on_letter(int from, Reader& body);
  void send(int to, const std::string& name, Say say, uint64_t number = 0, const std::string& text = {});

  const Roster& roster_;
  Control& control_;
  Duration timeout_;
  bool may_spin_;

  std::mutex mutex_;
  LetterTransport transport_;
  std::condition_variable letter_came_;
  std::map<std::string, Inbox> inboxes_;
};

}  // namespace tutti
