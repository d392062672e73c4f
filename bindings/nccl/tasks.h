// Init, split, shrink, finalize and destroy wait for other ranks, which the same thread may drive. So each is a task
// on a thread of its own, which also leaves the caller's current GPU and Tutti context alone.
// The tasks of one communicator run in the order in which they are started.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "claim.h"

namespace tutti::nccl {

// A communicator that a task is to start. The program has its handle from the beginning, so that it can abort it.
struct Newborn {
  Newborn() = default;
  Newborn(int device, bool is_blocking, Handle& program_variable);
  // Takes the handle back.
  void withdraw() const;

  std::shared_ptr<Communicator> communicator;
  Handle handle = nullptr;
  Handle* variable = nullptr;
};

struct Task {
  std::shared_ptr<Communicator> existing;  // Null for init.
  Newborn newborn;
  std::shared_ptr<Claim> claim;  // A split's or a growth's.
  bool is_awaited = true;        // Otherwise its failure becomes the status of the newborn, else of the existing one.
  bool is_closing = false;
  std::function<void()> work;
};

// Throws the first failure among the awaited tasks. Otherwise in_progress, if there are others.
Result run_tasks(const std::vector<Task>& tasks);

}  // namespace tutti::nccl
