#include "handle.h"

#include <deque>
#include <thread>

namespace tutti::python {
namespace {

using namespace std::chrono_literals;

// Between two looks at Python's signals.
constexpr std::chrono::microseconds longest_sleep = 20ms;

// Never destroyed, since its arrays need an interpreter.
std::deque<std::shared_ptr<Handle>>& in_flight() {
  static auto* const handles = new std::deque<std::shared_ptr<Handle>>;
  return *handles;
}

}  // namespace

void Handle::Outcome::set(tutti_result_t code) {
  const std::lock_guard lock(mutex);
  result = code;
  if (code != TUTTI_SUCCESS) sentence = tutti_last_error();
  ended.notify_all();
}

std::shared_ptr<Handle> Handle::follow(tutti_stream_t stream, bool is_for_gpu, std::vector<Array> arrays) {
  auto handle = std::make_shared<Handle>();
  handle->arrays_ = std::move(arrays);
  if (is_for_gpu) {
    handle->gpu_stream_ = stream;
  } else {
    const tutti_stream_callback_t ended = [](void* user, tutti_result_t result) {
      (*std::unique_ptr<std::shared_ptr<Outcome>>(static_cast<std::shared_ptr<Outcome>*>(user)))->set(result);
    };
    auto user = std::make_unique<std::shared_ptr<Outcome>>(handle->outcome_);
    check(tutti_stream_notify(stream, ended, user.get()));
    std::ignore = user.release();
  }
  // Only when the list has doubled, so that many calls in flight do not make each new one slow.
  static size_t next_sweep = 0;
  if (in_flight().size() >= next_sweep) {
    release_ended();
    next_sweep = 2 * in_flight().size();
  }
  return in_flight().emplace_back(std::move(handle));
}

void Handle::release_ended() {
  // Dropping an array can run Python code, which may make calls of its own.
  for (std::shared_ptr<Handle>& handle : std::exchange(in_flight(), {})) {
    if (handle->has_ended_within(0us)) {
      std::exchange(handle->arrays_, {}).clear();
    } else {
      in_flight().push_back(std::move(handle));
    }
  }
}

bool Handle::has_ended_within(std::chrono::microseconds time) {
  std::unique_lock lock(outcome_->mutex);
  if (outcome_->result || (gpu_stream_ == nullptr && time == 0us)) return outcome_->result.has_value();
  if (gpu_stream_ == nullptr) return outcome_->ended.wait_for(lock, time, [&] { return outcome_->result.has_value(); });
  lock.unlock();
  std::this_thread::sleep_for(std::min(time, 20us));
  int is_done = 0;
  const tutti_result_t result = tutti_stream_test(gpu_stream_, &is_done);
  // The argument error is that of a stream under capture, and says nothing of this call. A wrapper that is gone has
  // completed its calls.
  if (result == TUTTI_ERROR_ARGUMENT || (result == TUTTI_SUCCESS && is_done == 0)) return false;
  outcome_->set(result == TUTTI_ERROR_STALE_HANDLE ? TUTTI_SUCCESS : result);
  return true;
}

bool Handle::wait(std::optional<double> seconds) {
  const auto start = std::chrono::steady_clock::now();
  for (bool has_ended = has_ended_within(0us); !has_ended;) {
    const double left =
        seconds ? *seconds - std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() : 1;
    if (left <= 0) return false;
    {
      const WithoutGil waiting;
      has_ended = has_ended_within(
          std::min(longest_sleep, std::chrono::microseconds(static_cast<int64_t>(std::min(left, 1.0) * 1e6))));
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  std::exchange(arrays_, {}).clear();
  if (const tutti_result_t result = outcome_->result.value_or(TUTTI_SUCCESS); result != TUTTI_SUCCESS)
    raise_error(result, outcome_->sentence);
  return true;
}

}  // namespace tutti::python
