#include "tasks.h"

#include <pthread.h>

#include <csignal>
#include <future>
#include <thread>

#include "failure.h"

namespace tutti::nccl {
namespace {

// Threads that start meanwhile inherit the mask, so that the program's handlers run on the program's threads.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

class Run {
 public:
  explicit Run(Task given) : task(std::move(given)) {}

  // `perform` must follow.
  void take_turns() {
    if (task.existing) turn_ = task.existing->take_turn();
    if (newborn()) newborn()->take_turn();
  }

  template <typename Work>
  void perform(Work work) {
    if (task.existing) task.existing->await_turn(turn_);
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
      // Not left to the claim's end, which comes after the turn's. Other ranks of this thread may be waiting, too.
      if (task.claim && task.claim->is_open()) {
        report_exception("ncclCommSplit or ncclCommGrow");
        task.claim->fail_group();
      }
      if (newborn() || !task.is_awaited) subject().keep_failure(failure);
      // A failure in closing says less than the one that led to it.
      if (newborn()) FirstFailure().attempt([&] { newborn()->close(); });
    }
    // The newborn first: programs use it as soon as its parent is no longer in progress.
    if (newborn()) newborn()->end_turn();
    if (task.existing) task.existing->end_turn();
    ended_.set_value();
  }

  // Testing the NULL stream keeps the program's MPI moving.
  void await_end() {
    for (int done = 0; end_.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready;)
      tutti_stream_test(nullptr, &done);
  }

  void perform_on_new_thread() {
    pthread_setname_np(pthread_self(), "tutti-nccl");
    // A bad device is reported later, when there is a way to tell the other ranks.
    if (subject().device != TUTTI_NO_DEVICE) tutti_device_set(backend, subject().device);
    perform(std::cref(task.work));
  }

  const Task task;
  std::exception_ptr failure;

 private:
  Communicator* newborn() const { return task.newborn.communicator.get(); }
  Communicator& subject() const { return newborn() ? *newborn() : *task.existing; }

  uint64_t turn_ = 0;
  std::promise<void> ended_;
  std::future<void> end_ = ended_.get_future();
};

}  // namespace

Newborn::Newborn(int device, bool is_blocking, Handle& program_variable)
    : communicator(std::make_shared<Communicator>(device, is_blocking)),
      handle(add_communicator(communicator)),
      variable(&program_variable) {
  program_variable = handle;
}

void Newborn::withdraw() const {
  if (communicator && remove_communicator(handle)) *variable = nullptr;
}

Result run_tasks(const std::vector<Task>& tasks) {
  // All are made before any starts, since one may wait for the next.
  std::vector<std::shared_ptr<Run>> runs;
  std::vector<std::jthread> threads;
  try {
    threads.reserve(tasks.size());
    for (const Task& task : tasks) runs.push_back(std::make_shared<Run>(task));
  } catch (...) {
    for (const Task& task : tasks) task.newborn.withdraw();
    throw;
  }
  Result result = Result::success;
  for (const std::shared_ptr<Run>& run : runs) {
    if (!run->task.is_awaited) result = Result::in_progress;
    run->take_turns();
    try {
      const BlockedSignals blocked;
      threads.emplace_back([run] { run->perform_on_new_thread(); });
      if (!run->task.is_awaited) threads.back().detach();
    } catch (const std::exception& error) {
      run->perform([&] { fail(Result::system_error, "Cannot start a thread: {}.", error.what()); });
    }
  }
  for (const std::shared_ptr<Run>& run : runs) {
    if (run->task.is_awaited) run->await_end();
  }
  threads.clear();
  std::erase_if(runs, [](const auto& run) { return !run->task.is_awaited || !run->failure; });
  for (const auto& run : runs) run->task.newborn.withdraw();
  if (!runs.empty()) std::rethrow_exception(runs.front()->failure);
  return result;
}

}  // namespace tutti::nccl
