#include "request.h"

namespace tutti::python {

bool Request::cancel() {
  bool has_cancelled = false;
  {
    const WithoutGil waiting;
    const std::lock_guard lock(cancelling_);
    has_cancelled = is_cancelled_ = is_cancelled_ || tutti_request_cancel(handle) == TUTTI_SUCCESS;
  }
  if (has_cancelled) advance(false);
  return has_cancelled;
}

bool Request::ask(bool may_wait) {
  int is_done = 1;
  const tutti_result_t result =
      may_wait ? tutti_request_wait(handle, &message_) : tutti_request_test(handle, &is_done, &message_);
  if (result == TUTTI_SUCCESS) return is_done != 0;
  const std::lock_guard lock(cancelling_);
  is_cancelled_ ? note(TUTTI_ERROR_ABORTED, "The receive was cancelled.") : note(result, tutti_last_error());
  return true;
}

}  // namespace tutti::python
