// Turns the codes of verbs into likely causes and remedies.
#pragma once

#include "support.h"

namespace tutti::ib {

// For an errno value from a call that makes or changes a verbs object.
std::string explain_errno(int error);
// For an errno value from registering so many bytes of host memory.
std::string explain_registration(int error, size_t bytes);
std::string explain_completion(ibv_wc_status status);
// For an event that ends a queue pair or a completion queue.
std::string explain_event(ibv_event_type event);

}  // namespace tutti::ib
