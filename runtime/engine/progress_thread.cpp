#include "engine/progress_thread.h"

#include <algorithm>

#include "engine/waiter.h"
#include "support/float_mode.h"
#include "support/thread.h"

namespace tutti {
namespace {

constexpr Duration short_nap = 1ms;
constexpr Duration long_nap = 10ms;
// Many streams of one group can only go one by one. Staying with each spares a pass over them all for every message.
constexpr size_t many_tasks = 64;
constexpr Duration time_to_stay_with_a_task = 200us;

}  // namespace

ProgressThread::~ProgressThread() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  wake();
}

void ProgressThread::start_once() {
  const std::lock_guard lock(mutex_);
  if (has_started_) return;
  const topology::AtHome at_home(home_);
  event_.emplace();
  thread_ = start_thread("tutti-progress", [this] { run(); });
  has_started_ = true;
}

void ProgressThread::add(std::shared_ptr<Task> task) {
  start();
  {
    const std::lock_guard lock(mutex_);
    added_.push_back(std::move(task));
  }
  wake();
}

// Sequentially consistent: either this sees the rest, or the thread sees the news before it rests.
void ProgressThread::wake() noexcept {
  has_news_ = true;
  const Rest rest = rest_;
  if (rest == Rest::on_doorbell) doorbell.ring();
  if (rest == Rest::on_descriptors) is_signalled_ = event_->signal();
  if (rest != Rest::nap) return;
  { const std::lock_guard lock(mutex_); }
  news_.notify_one();
}

// False once the thread is to end.
bool ProgressThread::take_added() {
  if (!has_news_.exchange(false) && !tasks_.empty()) return true;
  std::unique_lock lock(mutex_);
  if (tasks_.empty() && added_.empty()) {
    rest_ = Rest::nap;
    news_.wait(lock, [&] { return !added_.empty() || is_closing_; });
    rest_ = Rest::none;
  }
  if (added_.empty()) return !tasks_.empty();
  try {
    tasks_.reserve(tasks_.size() + added_.size());
  } catch (const std::bad_alloc&) {
    has_news_ = true;
    return true;
  }
  for (std::shared_ptr<Task>& task : added_) tasks_.emplace_back(std::move(task), Task::State::empty);
  added_.clear();
  return true;
}

ProgressThread::Task::State ProgressThread::serve_all() {
  Task::State most_urgent = Task::State::empty;
  for (auto& [task, state] : tasks_) {
    most_urgent = std::max(most_urgent, state = task->serve(*this));
    if (state != Task::State::moved || tasks_.size() < many_tasks) continue;
    for (Stopwatch stayed; state >= Task::State::waiting && stayed.lap() < time_to_stay_with_a_task;)
      state = task->serve(*this);
  }
  std::erase_if(tasks_, [](const auto& entry) { return entry.second == Task::State::empty; });
  return most_urgent;
}

// Not on the doorbell, which would cost every sender a system call.
void ProgressThread::nap(Duration time) {
  std::unique_lock lock(mutex_);
  rest_ = Rest::nap;
  if (!has_news_) news_.wait_for(lock, time * pace.slowness);
}

void ProgressThread::run() {
  const DefaultFloatMode float_mode;
  for (Waiter waiter(*this, Runner::progress); take_added();) {
    const Task::State state = serve_all();
    if (state != Task::State::waiting) {
      waiter.note_progress();
      if (state == Task::State::attended || state == Task::State::listening)
        nap(state == Task::State::attended ? short_nap : long_nap);
    } else if (waiter.has_spun()) {
      waiter.rest([&](WakeSources& sources) {
        for (const auto& [task, its_state] : tasks_) {
          if (its_state == Task::State::waiting) task->prepare_to_sleep(*this, sources);
          if (its_state == Task::State::attended) sources.time_limit = short_nap * pace.slowness;
        }
        const bool by_doorbell = sources.descriptors.empty();
        if (!by_doorbell) sources.descriptors.push_back({event_->get(), POLLIN, 0});
        rest_ = by_doorbell ? Rest::on_doorbell : Rest::on_descriptors;
        sources.has_work |= has_news_;
      });
      if (is_signalled_.exchange(false)) event_->clear();
    }
    if (rest_ != Rest::none) rest_ = Rest::none;
  }
}

}  // namespace tutti
