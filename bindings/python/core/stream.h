// A Tutti stream of one group, and its first failure. Any thread may call, with or without the GIL.
//
// Tutti reports a stream's failure once, to whoever asks first. It has failed the group, and so all later calls too, so
// it is kept here for every handle that ends afterwards.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <mutex>

namespace tutti::python {

class Stream {
 public:
  explicit Stream(bool for_gpu) : is_for_gpu(for_gpu) {}
  // Nothing is queued by then, since a handle holds its stream until its call has ended.
  ~Stream() {
    if (!is_for_gpu) close();
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // Takes a result of the stream, on the thread that got it. Gives the first failure so far, and needs no memory.
  tutti_result_t note(tutti_result_t result);
  // It does not change once there is a failure.
  const char* sentence() const { return sentence_.data(); }

  // Whether its calls have ended.
  bool is_idle();
  // Both complete the queued calls. False where a signal handler has ended the wait.
  bool wait();
  void close();

  const bool is_for_gpu;
  tutti_stream_t handle = nullptr;  // Set before the stream is shared.

 private:
  std::mutex
      asking_;  // Held until a GPU stream's answer is noted, so that no thread misses a failure that another took.
  bool is_closed_ = false;
  std::mutex noting_;
  tutti_result_t failure_ = TUTTI_SUCCESS;
  std::array<char, 4096> sentence_{};
};

}  // namespace tutti::python
