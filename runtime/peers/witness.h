// Lets a shrink stop counting a dead rank of this host. That is safe only if the rank had not voted for going on
// without this one. So before any rank votes, it warns those on its host that it leaves out. A warning is a connection
// from a name that proves the job's secret: it needs no answer, and waits in the listener's queue even after its
// sender's death. That listener gets nothing else, and one warning from each rank at most, so a stopped rank's has
// room. Ranks of other hosts learn the same from this one's goodbye, or from its launcher's report.
// Any thread may call.
#pragma once

#include <poll.h>

#include <mutex>
#include <set>

#include "peers/death_report.h"

namespace tutti {

// Of a rank on this host. It does that when it ends or finalizes.
bool has_closed_its_listener(const Roster& roster, int world_rank);

class Witness {
 public:
  Witness(const Roster& roster, const std::string& launcher_socket);

  // The launcher is to tell that rank of this one's death.
  void note_contact(int world_rank);
  // Comes before a vote without that rank. Throws if it cannot be warned.
  void leave_out(int world_rank);
  // Which this rank's goodbye tells that one.
  bool has_left_out(int world_rank) const;
  // Whether the rank was on this host, has ended, and has never left this one out.
  bool can_clear(int world_rank);

  // For the control thread, so that strangers do not fill the queue.
  void empty_queue();
  void add_events(std::vector<pollfd>& events) const;
  const Descriptor& listener() const { return listener_; }

 private:
  void warn(int world_rank) const;
  // False where some may be left.
  bool read_warnings();

  const Roster& roster_;
  Descriptor listener_;  // None for a rank that is alone on its host.

  mutable std::mutex mutex_;
  std::set<int> left_out_;
  DeathReportWriter death_report_;
  std::set<int> warned_by_;
  Descriptor unread_;  // It stays until there is memory to note it.
  bool is_queue_stuck_ = false;
};

}  // namespace tutti
