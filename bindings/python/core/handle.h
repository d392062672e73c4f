// An asynchronous call, which keeps its arrays alive until it has ended. Its functions need the GIL.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "array.h"
#include "stream.h"

namespace tutti::python {

class Handle {
 public:
  explicit Handle(std::shared_ptr<Stream> stream);
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  // For the call that was just queued on the stream. A handle that the program drops lives on until the call's end.
  // It takes the arrays unless it throws.
  static std::shared_ptr<Handle> follow(const std::shared_ptr<Stream>& stream, std::vector<Array>& arrays);
  // Lets go of the arrays of all calls that have ended.
  static void release_ended();

  // Both raise the call's failure. False where it has not ended, after `seconds` in the second.
  bool test() { return wait(0.0); }
  bool wait(std::optional<double> seconds);

 private:
  // The stream's thread shares it, and so must find no Python object in it.
  struct Outcome {
    std::shared_ptr<Stream> stream;
    std::mutex mutex;
    std::condition_variable ended;
    std::optional<tutti_result_t> result;

    void set(tutti_result_t code);
  };

  bool has_ended_within(std::chrono::microseconds time);

  std::shared_ptr<Outcome> outcome_ = std::make_shared<Outcome>();
  std::vector<Array> arrays_;
};

}  // namespace tutti::python
