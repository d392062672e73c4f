// An asynchronous call, which keeps its arrays alive until it has ended. Its functions need the GIL.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "array.h"
#include "stream.h"
#include "user_operator.h"

namespace tutti::python {

// What Tutti uses until a call has ended.
struct Borrowed {
  std::vector<Array> arrays;
  std::unique_ptr<UserOperator> op;
};

class Handle {
 public:
  explicit Handle(tutti_group_t group) : group_(group) {}
  virtual ~Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  // `begin` hands the call to Tutti, without the GIL. The handle then has what is borrowed, and lives until the call's
  // end even if the program drops it.
  template <typename Begin>
  static void start(const std::shared_ptr<Handle>& handle, Borrowed& borrowed, Begin begin) {
    release_dropped();
    List entry{handle};
    const tutti_result_t result = without_gil(begin);
    if (result == TUTTI_SUCCESS) handle->enlist(entry, borrowed);
    check(result);
  }

  // After a group's end. Lets go of the arrays of its calls.
  static void release_all(tutti_group_t group);

  // Both raise the call's failure. False where it has not ended, after `seconds` in the second.
  bool test() { return wait(0.0); }
  bool wait(std::optional<double> seconds);

 protected:
  // Whether the call has ended. It runs without the GIL, on one thread at a time, and never again after it said so.
  virtual bool ask(bool may_wait) = 0;

  bool advance(bool may_wait);
  bool has_succeeded() const { return has_ended_ && result_ == TUTTI_SUCCESS; }
  void note(tutti_result_t result, const char* sentence);

 private:
  using List = std::list<std::shared_ptr<Handle>>;

  static List& in_flight();
  template <typename Predicate>
  static void release_ended(Predicate is_chosen);
  static void release_dropped();
  void enlist(List& entry, Borrowed& borrowed) noexcept;

  tutti_group_t group_;
  std::optional<List::iterator> entry_;
  Borrowed borrowed_;
  std::exception_ptr operators_exception_;  // Raised only once, since its traceback then holds the handle.
  std::mutex asking_;
  std::atomic<bool> has_ended_{false};  // Publishes what follows.
  tutti_result_t result_ = TUTTI_SUCCESS;
  std::string sentence_;
};

// A call on a GPU's stream, or on a host stream of its own, so that waiting for it waits for no later call.
class QueuedCall final : public Handle {
 public:
  QueuedCall(tutti_group_t group, std::shared_ptr<Stream> stream) : Handle(group), stream_(std::move(stream)) {}

 private:
  bool ask(bool may_wait) override;

  std::shared_ptr<Stream> stream_;
};

}  // namespace tutti::python
