#include "tasks.h"

#include <pthread.h>

#include <csignal>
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
  explicit Run(Task given) : task(std::move(given)) {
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
      if (newborn() || !task.is_awaited) subject().keep_failure(failure);
      // A failure in closing says less than the one that led to it.
      if (newborn()) FirstFailure().attempt([&] { newborn()->close(); });
    }
    // The newborn first: programs use it as soon as its parent is no longer in progress.
    if (newborn()) newborn()->end_turn();
    if (task.existing) task.existing->end_turn();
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

Result run_tasks(std::vector<Task> tasks) {
  Result result = Result::success;
  std::vector<std::shared_ptr<Run>> awaited;
  {
    std::vector<std::jthread> threads;
    threads.reserve(tasks.size());
    for (Task& task : tasks) {
      const auto run = std::make_shared<Run>(std::move(task));
      if (run->task.is_awaited) awaited.push_back(run);
      if (!run->task.is_awaited) result = Result::in_progress;
      try {
        const BlockedSignals blocked;
        threads.emplace_back([run] { run->perform_on_new_thread(); });
        if (!run->task.is_awaited) threads.back().detach();
      } catch (const std::exception& error) {
        run->perform([&] { fail(Result::system_error, "Cannot start a thread: {}.", error.what()); });
      }
    }
  }
  std::erase_if(awaited, [](const auto& run) { return !run->failure; });
  for (const auto& run : awaited) run->task.newborn.withdraw();
  if (!awaited.empty()) std::rethrow_exception(awaited.front()->failure);
  return result;
}

}  // namespace tutti::nccl
