// Shows a tracker that outlives init that this rank is still in the job, by a connection that it replaces where the
// network resets it. Any thread may call, and nothing blocks.
#pragma once

#include <mutex>

#include "bootstrap/tracker_dial.h"

namespace tutti::tracker {

class Presence {
 public:
  // Once at most. The tracker knows the contact as a member's. `advance` must follow soon.
  void begin(Contact contact);
  // False where there never was a tracker, or it has gone.
  bool is_held() const;
  // As a chore of the control thread.
  Instant advance(std::vector<pollfd>& events);
  // With the cause, where the job has failed.
  void end(const std::optional<Error>& failure) noexcept;

 private:
  void announce();

  mutable std::mutex mutex_;
  Contact contact_;
  uint64_t token_ = 0;
  bool is_announced_ = false;
  std::unique_ptr<Dialer> dialer_;
  Instant lost_at_{};
};

}  // namespace tutti::tracker
