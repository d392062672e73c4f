#include "group_call.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tutti::nccl {
namespace {

struct GroupCall {
  int depth = 0;
  std::vector<Call> calls;
  std::vector<Task> tasks;
  std::exception_ptr failure;
};

// Owned from the outermost start to its end. A plain pointer, so that exit handlers can still make group calls.
thread_local GroupCall* open_group_call = nullptr;

// Null unless this ends the outermost one.
std::unique_ptr<GroupCall> end_group_call() {
  if (open_group_call == nullptr) fail(Result::invalid_usage, "This thread has not called ncclGroupStart.");
  return std::unique_ptr<GroupCall>(--open_group_call->depth == 0 ? std::exchange(open_group_call, nullptr) : nullptr);
}

// What ends a communicator still runs, since its handle is gone already.
void run_only_closing(const std::vector<Task>& tasks) {
  for (const Task& task : tasks) task.newborn.withdraw();
  std::vector<Task> closing;
  std::copy_if(tasks.begin(), tasks.end(), std::back_inserter(closing),
               [](const Task& task) { return task.is_closing; });
  run_tasks(closing);
}

Result run(GroupCall& group_call) {
  FirstFailure failure;
  if (group_call.failure) {
    failure.attempt([&] { run_only_closing(group_call.tasks); });
    std::rethrow_exception(group_call.failure);
  }
  failure.attempt([&] { launch(group_call.calls); });
  Result result = Result::success;
  if (!group_call.tasks.empty()) failure.attempt([&] { result = run_tasks(group_call.tasks); });
  failure.throw_if_any();
  return result;
}

}  // namespace

void submit(std::span<Call> calls) {
  if (open_group_call == nullptr) return launch(calls);
  for (Call& call : calls) open_group_call->calls.push_back(std::move(call));
}

Result submit(const std::vector<Task>& tasks) {
  if (open_group_call == nullptr) return run_tasks(tasks);
  for (const Task& task : tasks) open_group_call->tasks.push_back(task);
  return Result::success;
}

Result submit(const char* function, const Arguments& arguments) noexcept {
  Call call(arguments);
  return groupable(function, [&] {
    call.prepare();
    submit(std::span(&call, 1));
  });
}

void spoil_group_call() {
  if (open_group_call != nullptr && !open_group_call->failure) open_group_call->failure = std::current_exception();
}

NCCL_FUNCTION(Result, ncclGroupStart) {
  return guarded(__func__, [] {
    if (open_group_call == nullptr) open_group_call = std::make_unique<GroupCall>().release();
    ++open_group_call->depth;
  });
}

// A bad argument makes the whole group call run nothing, and each of its calls counts as refused. A call that Tutti
// refuses only here, such as a send to the rank itself without a receive, fails its communicator if the group call
// launches anything else. One thread may drive several ranks, also through init, split, shrink and destroy.
NCCL_FUNCTION(Result, ncclGroupEnd) {
  std::unique_ptr<GroupCall> group_call;  // It holds claims.
  return guarded(__func__, [&] {
    group_call = end_group_call();
    return group_call ? run(*group_call) : Result::success;
  });
}

// Refused, but it ends the group call as in NCCL, or all that follows would be held for ever.
NCCL_FUNCTION(Result, ncclGroupSimulateEnd, void*) {
  std::unique_ptr<GroupCall> group_call;  // It holds claims.
  return guarded(__func__, [&] {
    group_call = end_group_call();
    if (group_call) run_only_closing(group_call->tasks);
    fail(Result::invalid_usage, "Tutti does not estimate the time of a group call. Its calls were dropped.");
  });
}

}  // namespace tutti::nccl
