// A tracker's thread that runs out of memory.
#include <pthread.h>

#include <atomic>
#include <cstring>

#include "runtime/failing_new.h"
#include "tracker/cast.h"

namespace {

// Negative: no limit. At 0 every allocation of a tracker's thread fails.
std::atomic<int> allocations_left_to_tracker{-1};

bool refuses_allocation() {
  if (allocations_left_to_tracker < 0) return false;
  char thread[16] = "";
  pthread_getname_np(pthread_self(), thread, sizeof thread);
  if (std::strcmp(thread, "tutti-tracker") != 0) return false;
  if (allocations_left_to_tracker == 0) return true;
  --allocations_left_to_tracker;
  return false;
}

}  // namespace

namespace tutti::test {
namespace {

TEST(TrackerWithoutMemory, FailsItsJobWithASentenceAtAnyAllocation) {
  refuse_allocations_by(refuses_allocation);
  int failures = 0;
  for (int allowed = 0;; allowed += 1 + allowed / 16, ++failures) {
    // It stays the test's after the tracker has ended.
    const HeldPorts port(1);
    tutti_tracker_config_t config = on_loopback(1);
    config.port = port.first;
    allocations_left_to_tracker = allowed;
    const TestTracker tracker(config);
    const Ending worker = play({{tracker.setting(), "TUTTI_TRACKER_RETRIES=0"}});
    if (tracker.wait() == TUTTI_SUCCESS) {
      EXPECT_EQ(rank_of(worker), 0);
      break;
    }
    ASSERT_STREQ(tutti_last_error(), "Out of memory.") << "after " << allowed;
  }
  allocations_left_to_tracker = -1;
  EXPECT_GT(failures, 20);
}

}  // namespace
}  // namespace tutti::test
