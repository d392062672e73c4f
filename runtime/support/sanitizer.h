// Ranks that are threads map shared memory at different addresses, so ThreadSanitizer cannot see what it orders.
#pragma once

#include <atomic>

namespace tutti {

// For both ends of a hand-over through such memory. It does nothing in other builds.
inline void show_order_to_sanitizer() {
#ifdef __SANITIZE_THREAD__
  static std::atomic<int> hand_overs;
  hand_overs.fetch_add(1, std::memory_order_acq_rel);
#endif
}

}  // namespace tutti
