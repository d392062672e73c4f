// The process's latest calls, for PyTorch's flight recorder, whose own buffer no outside backend can write to.
// tutti/torch/_recorder.py adds them to its dumps. Any thread may call.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <pthread.h>

#include <chrono>
#include <mutex>
#include <torch/csrc/distributed/c10d/Utils.hpp>
#include <vector>

namespace tutti::pytorch {

// Its entry is overwritten in time, and then it stands for nothing.
enum class RecordId : uint64_t {};
inline constexpr RecordId no_record{UINT64_MAX};

class Recorder {
 public:
  struct Call {
    int group;  // As Python numbers them.
    const char* name;
    uint64_t collectives;
    uint64_t transfers;
    int64_t timeout_ms;
    int peer;
  };

  struct Entry {
    uint64_t id = 0;
    Call call{};
    int64_t created_ns = 0;
    int64_t completed_ns = 0;
    bool has_ended = false;
    std::shared_ptr<c10::Event> gpu_end;
    size_t input_count = 0;
    c10::SmallVector<int64_t, 12> tensors;  // Of each input and then each output: type, dimensions, and their sizes.
  };

  // Never destroyed, since calls may end while the process exits. A forked child starts afresh.
  static Recorder& of_process() {
    static Recorder* recorder = [] {
      pthread_atfork(nullptr, nullptr, [] { recorder = new Recorder; });
      return new Recorder;
    }();
    return *recorder;
  }

  RecordId begin(const Call& call, at::TensorList inputs, at::TensorList outputs) {
    if (capacity_ == 0) return no_record;
    const std::lock_guard lock(mutex_);
    if (entries_.size() < capacity_) entries_.emplace_back();
    Entry& entry = entries_[count_ % capacity_];
    entry.id = count_;
    entry.call = call;
    entry.created_ns = now_ns();
    entry.completed_ns = 0;
    entry.has_ended = false;
    entry.gpu_end.reset();
    entry.input_count = inputs.size();
    entry.tensors.clear();
    for (const at::Tensor& tensor : inputs) describe(tensor, entry);
    for (const at::Tensor& tensor : outputs) describe(tensor, entry);
    return RecordId{count_++};
  }

  void end(RecordId id, bool is_success) {
    change(id, [&](Entry& entry) {
      entry.has_ended = true;
      if (is_success) entry.completed_ns = now_ns();
    });
  }

  void ends_with(RecordId id, std::shared_ptr<c10::Event> event) {
    change(id, [&](Entry& entry) { entry.gpu_end = std::move(event); });
  }

  void set_peer(RecordId id, int peer) {
    change(id, [&](Entry& entry) { entry.call.peer = peer; });
  }

  // In no order.
  std::vector<Entry> entries() {
    std::unique_lock lock(mutex_);
    std::vector<Entry> copy = entries_;
    lock.unlock();
    for (Entry& entry : copy) {
      if (entry.gpu_end && has_passed(*entry.gpu_end)) {
        entry.has_ended = true;
        entry.completed_ns = now_ns();
      }
    }
    return copy;
  }

 private:
  static int64_t now_ns() {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  }

  // It comes before the call's checks, so the tensor may be of any kind.
  static void describe(const at::Tensor& tensor, Entry& entry) {
    const at::IntArrayRef sizes = tensor.defined() && !tensor.is_nested() ? tensor.sizes() : at::IntArrayRef();
    entry.tensors.push_back(static_cast<int64_t>(tensor.defined() ? tensor.scalar_type() : at::ScalarType::Undefined));
    entry.tensors.push_back(std::ssize(sizes));
    entry.tensors.append(sizes.begin(), sizes.end());
  }

  // An event of a captured call, or of a GPU that has failed, cannot be asked.
  static bool has_passed(const c10::Event& event) try { return event.query(); } catch (const c10::Error&) {
    return false;
  }

  template <typename Change>
  void change(RecordId id, Change apply) {
    if (id == no_record) return;
    const std::lock_guard lock(mutex_);
    Entry& entry = entries_[static_cast<uint64_t>(id) % capacity_];
    if (RecordId{entry.id} == id) apply(entry);
  }

  const size_t capacity_ =
      std::max(0, c10d::getCvarInt({"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}, 2000));
  std::mutex mutex_;
  std::vector<Entry> entries_;
  uint64_t count_ = 0;
};

}  // namespace tutti::pytorch
