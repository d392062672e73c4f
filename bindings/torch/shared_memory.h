// Tensors in memory that the other ranks of the host read in place. Any thread may call.
// A group keeps a few freed blocks of sizes that recur.
#pragma once

#include <ATen/ATen.h>

#include <array>
#include <deque>
#include <memory>
#include <mutex>

#include "errors.h"

namespace tutti::pytorch {

class SharedMemory : public std::enable_shared_from_this<SharedMemory> {
 public:
  // The tensor may outlive this and its group.
  at::Tensor allocate(int64_t elements, const at::TensorOptions& options) {
    const int64_t bytes = elements * static_cast<int64_t>(options.dtype().itemsize());
    if (!options.device().is_cpu() || options.pinned_memory() || bytes < fewest_bytes)
      return at::empty({elements}, options);
    auto block = std::make_shared<Block>(take(static_cast<size_t>(bytes)));
    const auto give_back = [block, owner = weak_from_this()](void*) {
      if (const auto alive = owner.lock()) alive->keep(std::move(*block));
    };
    return at::from_blob(block->memory.get(), {elements}, give_back, options);
  }

  void trim() {
    const std::lock_guard lock(mutex_);
    kept_.clear();
  }

 private:
  // Shorter calls are copied through the link all the same.
  static constexpr int64_t fewest_bytes = 64 << 10;
  // FSDP asks anew for each call, and fresh pages cost more than the copy that they save.
  static constexpr size_t most_kept_blocks = 8;

  struct Block {
    std::unique_ptr<void, decltype(&tutti_mem_free)> memory;
    size_t bytes;
    bool recurs;  // Unlike DDP's first bucket, which is as large as the model.
  };

  Block take(size_t bytes) {
    std::unique_lock lock(mutex_);
    const bool recurs = std::ranges::count(last_sizes_, bytes) != 0;
    last_sizes_[request_count_++ % last_sizes_.size()] = bytes;
    const auto fits = std::ranges::find_if(
        kept_, [&](const Block& block) { return block.bytes >= bytes && block.bytes - bytes <= bytes / 4; });
    if (fits != kept_.end()) {
      Block block = std::move(*fits);
      kept_.erase(fits);
      return block;
    }
    lock.unlock();
    void* memory = nullptr;
    check(tutti_mem_alloc(&memory, bytes));
    return {{memory, tutti_mem_free}, bytes, recurs};
  }

  void keep(Block block) {
    if (!block.recurs) return;
    const std::lock_guard lock(mutex_);
    kept_.push_front(std::move(block));
    if (kept_.size() > most_kept_blocks) kept_.pop_back();
  }

  std::mutex mutex_;
  std::deque<Block> kept_;
  std::array<size_t, 64> last_sizes_{};
  size_t request_count_ = 0;
};

}  // namespace tutti::pytorch
