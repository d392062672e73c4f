// Sends and receives that go on while the program does. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_REQUEST_HPP
#define TUTTI_CPP_REQUEST_HPP

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <exception>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <tutti/cpp/error.hpp>
#include <utility>

namespace tutti {
inline namespace v1 {

// From Group::isend or irecv. The buffer belongs to Tutti until the request has ended, so declare the buffer and the
// group first. One thread uses a request at a time, except that another may cancel it.
class [[nodiscard]] Request {
 public:
  // One that has ended without a message.
  Request() = default;
  Request(Request&& other) noexcept { take(other); }
  Request& operator=(Request&& other) noexcept {
    if (this != &other) {
      close();
      take(other);
    }
    return *this;
  }
  // Cancels a receive that has no message, and waits for anything else. A failure goes to standard error.
  // An exception that destroys an unfinished send aborts the group first, since the receive may never come.
  ~Request() { close(); }

  // The message's peer and tag, again and again once it has ended; or its failure. The peer of a request that was
  // cancelled is TUTTI_NO_RANK.
  tutti_message_t wait() {
    if (is_open()) end(tutti_request_wait(handle_, &outcome_.message));
    return outcome();
  }
  // The same, but empty while the request is open.
  std::optional<tutti_message_t> test() {
    if (is_open()) {
      int done = 0;
      const tutti_result_t result = tutti_request_test(handle_, &done, &outcome_.message);
      if (result == TUTTI_SUCCESS && done == 0) return std::nullopt;
      end(result);
    }
    return outcome();
  }
  // Ends a receive that has no message yet. False for all else, which a wait then ends as usual.
  bool cancel() {
    const std::lock_guard lock(cancelling_);
    if (!is_open() || !is_receive_ || tutti_request_cancel(handle_) != TUTTI_SUCCESS) return false;
    is_open_.store(false, std::memory_order_relaxed);
    return true;
  }
  bool is_open() const noexcept { return is_open_.load(std::memory_order_relaxed); }

 private:
  friend class Group;

  struct Outcome {
    tutti_message_t message = {TUTTI_NO_RANK, TUTTI_ANY_TAG};
    tutti_result_t result = TUTTI_SUCCESS;
    std::string cause;
  };

  Request(tutti_request_t handle, tutti_group_t group, bool is_receive)
      : handle_(handle), group_(group), is_receive_(is_receive), is_open_(true) {}

  void take(Request& other) noexcept {
    handle_ = other.handle_;
    group_ = other.group_;
    is_receive_ = other.is_receive_;
    exceptions_ = other.exceptions_;
    outcome_ = std::exchange(other.outcome_, {});
    is_open_.store(other.is_open(), std::memory_order_relaxed);
    other.is_open_.store(false, std::memory_order_relaxed);
  }

  void end(tutti_result_t result) {
    if (result == TUTTI_SUCCESS) return is_open_.store(false, std::memory_order_relaxed);
    outcome_ = {};
    const std::lock_guard lock(cancelling_);
    const bool was_cancelled = !is_open_.exchange(false, std::memory_order_relaxed);
    if (was_cancelled) return;
    outcome_.result = result;
    outcome_.cause = tutti_last_error();
  }

  tutti_message_t outcome() const {
    if (outcome_.result != TUTTI_SUCCESS) throw Error(outcome_.result, outcome_.cause);
    return outcome_.message;
  }

  void close() noexcept {
    if (!is_open()) return;
    int done = 0;
    tutti_result_t result = tutti_request_test(handle_, &done, nullptr);
    if (result == TUTTI_SUCCESS && done == 0) {
      if (cancel()) return;
      if (!is_receive_ && std::uncaught_exceptions() > exceptions_) {
        tutti_group_abort(group_, "an exception destroyed the request of a send that had not ended.");
        tutti_request_wait(handle_, nullptr);
        return;
      }
      result = tutti_request_wait(handle_, nullptr);
    }
    if (result != TUTTI_SUCCESS) report(result);
  }

  void report(tutti_result_t result) const noexcept {
    // The group took a receive with it, which is what would have been done here.
    const bool has_outlived_group = result == TUTTI_ERROR_STALE_HANDLE;
    if (has_outlived_group && is_receive_) return;
    // A group's requests fail together, and there may be thousands.
    thread_local tutti_group_t reported = nullptr;
    if (std::exchange(reported, group_) == group_) return;
    if (has_outlived_group) {
      std::fputs("tutti: a send's request outlived its group, so its outcome is unknown. Wait for it first.\n", stderr);
    } else {
      std::fprintf(stderr, "tutti: a request failed, and nobody waited for it: %s\n", tutti_last_error());
    }
  }

  tutti_request_t handle_ = nullptr;
  tutti_group_t group_ = nullptr;
  bool is_receive_ = false;
  int exceptions_ = std::uncaught_exceptions();
  // Relaxed: it publishes nothing, and the lock orders a cancellation with the wait that it ends.
  std::atomic<bool> is_open_ = false;
  std::mutex cancelling_;
  Outcome outcome_;
};

// Ends them all, and only then throws the first failure, so that every buffer is the program's again.
inline void wait_all(std::span<Request> requests) {
  std::exception_ptr first;
  for (Request& request : requests) {
    try {
      request.wait();
    } catch (const std::exception&) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

// Ends one open request that is ready, and gives its index or throws its failure.
inline std::optional<size_t> test_any(std::span<Request> requests) {
  for (size_t index = 0; index < requests.size(); ++index) {
    if (requests[index].is_open() && requests[index].test()) return index;
  }
  return std::nullopt;
}

// Tests until one is ready. Empty if none is open. Tutti's own timeout does not cover tests, so this has one of its
// own: it throws TUTTI_ERROR_TIMEOUT, and leaves the requests open. The watchdog and the interrupt check do not
// see this wait.
inline std::optional<size_t> wait_any(std::span<Request> requests, std::chrono::duration<double> limit) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (std::any_of(requests.begin(), requests.end(), [](const Request& request) { return request.is_open(); })) {
    if (const std::optional<size_t> index = test_any(requests)) return index;
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited >= limit) {
      throw Error(TUTTI_ERROR_TIMEOUT,
                  "wait_any: no request ended within " + std::to_string(static_cast<long long>(limit / 1ms)) + " ms.");
    }
    waited < 2ms ? std::this_thread::yield() : std::this_thread::sleep_for(200us);
  }
  return std::nullopt;
}

}  // namespace v1
}  // namespace tutti

#endif
