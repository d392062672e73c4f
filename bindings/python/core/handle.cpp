#include "handle.h"

#include <list>
#include <thread>

namespace tutti::python {
namespace {

using namespace std::chrono_literals;

// Between two looks at Python's signals.
constexpr std::chrono::microseconds longest_sleep = 20ms;

// Never destroyed, since its arrays need an interpreter.
std::list<std::shared_ptr<Handle>>& in_flight() {
  static auto* const handles = new std::list<std::shared_ptr<Handle>>;
  return *handles;
}

}  // namespace

void Handle::Outcome::set(tutti_result_t code) {
  const std::lock_guard lock(mutex);
  if (!result) result = stream->note(code);
  ended.notify_all();
}

Handle::Handle(std::shared_ptr<Stream> stream) { outcome_->stream = std::move(stream); }

std::shared_ptr<Handle> Handle::follow(const std::shared_ptr<Stream>& stream, std::vector<Array>& arrays) {
  auto handle = std::make_shared<Handle>(stream);
  std::list entry{handle};
  if (!stream->is_for_gpu) {
    const tutti_stream_callback_t ended = [](void* user, tutti_result_t result) {
      (*std::unique_ptr<std::shared_ptr<Outcome>>(static_cast<std::shared_ptr<Outcome>*>(user)))->set(result);
    };
    auto user = std::make_unique<std::shared_ptr<Outcome>>(handle->outcome_);
    if (const tutti_result_t result = tutti_stream_notify(stream->handle, ended, user.get())) check(result);
    std::ignore = user.release();
  }
  handle->arrays_ = std::move(arrays);
  // Only when the list has doubled, so that many calls in flight do not make each new one slow.
  static size_t next_sweep = 0;
  if (in_flight().size() >= next_sweep) {
    release_ended();
    next_sweep = 2 * in_flight().size();
  }
  in_flight().splice(in_flight().end(), entry);
  return handle;
}

void Handle::release_ended() {
  // Dropping an array can run Python code, which may make calls of its own.
  for (auto unseen = std::exchange(in_flight(), {}); !unseen.empty();) {
    if (unseen.front()->has_ended_within(0us)) {
      std::exchange(unseen.front()->arrays_, {}).clear();
      unseen.pop_front();
    } else {
      in_flight().splice(in_flight().end(), unseen, unseen.begin());
    }
  }
}

bool Handle::has_ended_within(std::chrono::microseconds time) {
  const bool is_for_gpu = outcome_->stream->is_for_gpu;
  std::unique_lock lock(outcome_->mutex);
  if (outcome_->result || (!is_for_gpu && time == 0us)) return outcome_->result.has_value();
  if (!is_for_gpu) return outcome_->ended.wait_for(lock, time, [&] { return outcome_->result.has_value(); });
  lock.unlock();
  std::this_thread::sleep_for(std::min(time, 20us));
  if (!outcome_->stream->is_idle()) return false;
  outcome_->set(TUTTI_SUCCESS);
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
      // Keeps the program's MPI moving.
      if (int done = 0; !has_ended) tutti_stream_test(nullptr, &done);
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  std::exchange(arrays_, {}).clear();
  if (const tutti_result_t result = outcome_->result.value_or(TUTTI_SUCCESS); result != TUTTI_SUCCESS)
    raise_error(result, outcome_->stream->sentence());
  return true;
}

}  // namespace tutti::python
