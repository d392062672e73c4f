// The calls between startCoalescing and endCoalescing. Any thread may call.
#pragma once

#include <atomic>

#include "gpu_transfers.h"

namespace tutti::pytorch {

// Several calls as one. Its parts come at the end of the block, before which nothing can be waited for.
class JointWork final : public c10d::Work {
 public:
  explicit JointWork(int rank) : Work(rank, c10d::OpType::COALESCED) {}

  void set_parts(std::vector<WorkPointer> parts) {
    parts_ = std::move(parts);
    has_parts_ = true;
  }

  bool isCompleted() override {
    return has_parts_ && std::ranges::all_of(parts_, [](const WorkPointer& part) { return part->isCompleted(); });
  }

  bool isSuccess() const override { return !exception(); }

  std::exception_ptr exception() const override {
    for (const WorkPointer& part : parts()) {
      if (std::exception_ptr failure = part->exception()) return failure;
    }
    return nullptr;
  }

  bool wait(Milliseconds timeout) override {
    for (const WorkPointer& part : parts()) part->wait(timeout);
    Work::synchronize();
    return true;
  }

  Tensors result() override {
    Tensors all;
    for (const WorkPointer& part : parts()) {
      for (at::Tensor& tensor : part->result()) all.push_back(std::move(tensor));
    }
    return all;
  }

  FuturePointer getFuture() override {
    c10::List<FuturePointer> futures(c10::FutureType::create(c10::ListType::ofTensors()));
    std::vector<c10::intrusive_ptr<GpuWork>> on_gpu;
    for (const WorkPointer& part : parts()) {
      futures.push_back(part->getFuture());
      if (auto queued = c10::dynamic_intrusive_pointer_cast<GpuWork>(part)) on_gpu.push_back(std::move(queued));
    }
    FuturePointer joint = on_gpu.empty() ? make_future() : make_future({on_gpu.back()->stream().device()});
    c10::collectAll(futures)->addCallback([joint, on_gpu, results = result()](c10::ivalue::Future& all) {
      if (all.hasError()) return joint->setError(all.exception_ptr());
      // A future notes the current stream, and whoever uses its value waits for that.
      c10::OptionalStreamGuard on_stream;
      if (!on_gpu.empty()) on_stream.reset_stream(on_gpu.back()->stream());
      for (const auto& part : on_gpu) part->blockCurrentStream();
      joint->markCompleted(c10::IValue(results));
    });
    return joint;
  }

 private:
  const std::vector<WorkPointer>& parts() const {
    if (!has_parts_)
      C10_THROW_ERROR(ValueError,
                      "A coalesced send or receive on a GPU starts at the end of its block. Wait after it.");
    return parts_;
  }

  std::atomic<bool> has_parts_{false};  // Publishes them.
  std::vector<WorkPointer> parts_;
};

// Calls start at once, except for the transfers on a GPU, which become one batch.
class Coalescing {
 public:
  struct Block {
    c10::intrusive_ptr<JointWork> work;
    std::vector<WorkPointer> started;
    std::vector<GpuTransfer> deferred;
  };

  explicit Coalescing(int rank) : rank_(rank) {}

  void begin() {
    const std::lock_guard lock(mutex_);
    is_open_ = true;
  }

  void add(const WorkPointer& work) {
    if (!is_open_ || !work) return;
    const std::lock_guard lock(mutex_);
    if (work != block_.work) block_.started.push_back(work);
  }

  // Null outside a block.
  WorkPointer defer(const GpuTransfer& transfer) {
    const std::lock_guard lock(mutex_);
    if (!is_open_) return {};
    block_.deferred.push_back(transfer);
    return work();
  }

  Block end() {
    const std::lock_guard lock(mutex_);
    is_open_ = false;
    work();
    return std::exchange(block_, {});
  }

 private:
  const c10::intrusive_ptr<JointWork>& work() {
    if (!block_.work) block_.work = c10::make_intrusive<JointWork>(rank_);
    return block_.work;
  }

  int rank_;
  std::mutex mutex_;
  std::atomic<bool> is_open_{false};
  Block block_;
};

}  // namespace tutti::pytorch
