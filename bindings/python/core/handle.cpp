#include "handle.h"

#include <algorithm>
#include <thread>

namespace tutti::python {
namespace {

using namespace std::chrono_literals;

// Twice the fewest calls that were in flight since the last sweep, so that many do not make each new one slow.
size_t next_sweep = 0;

}  // namespace

// Never destroyed, since its arrays need an interpreter.
Handle::List& Handle::in_flight() {
  static auto* const handles = new List;
  return *handles;
}

void Handle::enlist(List& entry, Borrowed& borrowed) noexcept {
  borrowed_ = std::move(borrowed);
  entry_ = entry.begin();
  in_flight().splice(in_flight().end(), entry);
}

template <typename Predicate>
void Handle::release_ended(Predicate is_chosen) {
  // A copy, since other threads change the list whenever this one lets go of the GIL or of an array.
  std::vector<std::shared_ptr<Handle>> chosen;
  std::ranges::copy_if(in_flight(), std::back_inserter(chosen), is_chosen);
  for (const auto& handle : chosen) handle->advance(false);
}

void Handle::release_dropped() {
  if (in_flight().size() < next_sweep) return;
  release_ended([](const auto& handle) { return handle.use_count() == 1; });
  next_sweep = 2 * in_flight().size();
}

void Handle::release_all(tutti_group_t group) {
  release_ended([&](const auto& handle) { return handle->group_ == group; });
}

void Handle::note(tutti_result_t result, const char* sentence) {
  result_ = result;
  try {
    if (result != TUTTI_SUCCESS) sentence_ = sentence;
  } catch (const std::bad_alloc&) {
    sentence_ = "No memory.";  // Short enough to need none.
  }
}

bool Handle::advance(bool may_wait) {
  if (!has_ended_) {
    const WithoutGil waiting;
    if (const std::unique_lock lock(asking_, std::try_to_lock); lock && !has_ended_) has_ended_ = ask(may_wait);
  }
  check(TUTTI_SUCCESS);
  if (!has_ended_) return false;
  if (const auto entry = std::exchange(entry_, std::nullopt)) {
    in_flight().erase(*entry);
    next_sweep = std::min(next_sweep, 2 * in_flight().size());
    const Borrowed released = std::move(borrowed_);
    if (released.op) operators_exception_ = released.op->take_exception();
  }
  return true;
}

// It polls where Tutti has no wait: with a limit, for a GPU, and beside another thread's.
bool Handle::wait(std::optional<double> seconds) {
  const auto start = std::chrono::steady_clock::now();
  while (!advance(!seconds)) {
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    if (seconds && std::chrono::duration<double>(waited).count() >= *seconds) return false;
    {
      const WithoutGil waiting;
      if (waited > 100us) std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 16, 1ms));
      // Keeps the program's MPI moving.
      int done = 0;
      tutti_stream_test(nullptr, &done);
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  if (operators_exception_) std::rethrow_exception(std::exchange(operators_exception_, nullptr));
  if (result_ != TUTTI_SUCCESS) raise_error(result_, sentence_);
  return true;
}

bool QueuedCall::ask(bool may_wait) {
  if (!(may_wait && !stream_->is_for_gpu ? stream_->wait() : stream_->is_idle())) return false;
  note(stream_->note(TUTTI_SUCCESS), stream_->sentence());
  stream_.reset();
  return true;
}

}  // namespace tutti::python
