#include "stream.h"

#include <string_view>
#include <utility>

#include "errors.h"

namespace tutti::python {

tutti_result_t Stream::note(tutti_result_t result) {
  const std::lock_guard lock(noting_);
  if (failure_ == TUTTI_SUCCESS && result != TUTTI_SUCCESS) {
    failure_ = result;
    std::string_view(tutti_last_error()).copy(sentence_.data(), sentence_.size() - 1);
  }
  return failure_;
}

bool Stream::is_idle() {
  const std::lock_guard lock(asking_);
  if (is_closed_) return true;
  // A failure hides whether later calls still use their arrays. One that comes again is the GPU's own, and ends all.
  for (int turn = 0; turn < 2; ++turn) {
    int is_done = 0;
    const tutti_result_t result = tutti_stream_test(handle, &is_done);
    // The argument error is that of a stream under capture, and says nothing of its calls.
    if (result == TUTTI_SUCCESS || result == TUTTI_ERROR_ARGUMENT) return is_done != 0;
    note(result);
  }
  return true;
}

bool Stream::wait() {
  const uint64_t before = interruptions();
  const tutti_result_t result = tutti_stream_wait(handle);
  if (result != TUTTI_SUCCESS && interruptions() != before) return false;
  note(result);
  return true;
}

void Stream::close() {
  const std::lock_guard lock(asking_);
  if (handle == nullptr || std::exchange(is_closed_, true)) return;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the program may have destroyed the native stream
  if (is_for_gpu) tutti_stream_set_native(handle, TUTTI_NO_NATIVE_STREAM);
  note(tutti_stream_destroy(handle));
}

}  // namespace tutti::python
