// A communicator's state, and what the program holds of it. Its start and end are in lifecycle.cpp.
#include "communicator.h"

#include <algorithm>
#include <atomic>
#include <new>

#include "failure.h"

namespace tutti::nccl {
namespace {

// GPUs allocate no less.
constexpr size_t least_snapshot_bytes = 2 << 20;

// Never destroyed, since a program may destroy its communicators while it exits. A look-up needs no memory.
struct Communicators {
  std::mutex mutex;
  std::map<Handle, std::shared_ptr<Communicator>> by_handle;
};

Communicators& communicators() {
  alignas(Communicators) static std::array<std::byte, sizeof(Communicators)> storage;
  static auto* const all = new (storage.data()) Communicators;
  return *all;
}

// Aligned like a pointer, for programs that keep flags in the low bits of one.
void* new_handle() {
  static std::atomic<uintptr_t> count{0};
  return reinterpret_cast<void*>(++count * alignof(std::max_align_t));
}

[[noreturn]] void fail_for_operator(RedOp op) {
  fail(Result::invalid_argument, "{} is not an operator of this communicator: it was destroyed, or made on another.",
       op);
}

[[noreturn]] void fail_for_buffer(void* handle) {
  fail(Result::invalid_argument, "{} is not a registration of this communicator, or was already deregistered.", handle);
}

}  // namespace

Handle add_communicator(std::shared_ptr<Communicator> communicator) {
  const std::lock_guard lock(communicators().mutex);
  return communicators().by_handle.emplace(static_cast<Handle>(new_handle()), std::move(communicator)).first->first;
}

std::shared_ptr<Communicator> find_communicator_or_null(Handle handle) noexcept {
  const std::lock_guard lock(communicators().mutex);
  const auto found = communicators().by_handle.find(handle);
  return found == communicators().by_handle.end() ? nullptr : found->second;
}

std::shared_ptr<Communicator> find_communicator(Handle handle) {
  std::shared_ptr<Communicator> communicator = find_communicator_or_null(handle);
  if (!communicator) fail_for_communicator(handle);
  return communicator;
}

void fail_for_communicator(Handle handle) {
  fail(Result::invalid_argument, "The communicator {}.",
       handle == nullptr ? "is NULL" : "was destroyed or aborted, or did not come from this library");
}

bool remove_communicator(Handle handle) {
  const std::lock_guard lock(communicators().mutex);
  return communicators().by_handle.erase(handle) != 0;
}

Operator::Operator(const void* scalar, tutti_type_t type, bool is_read_late)
    : late_scalar(is_read_late ? scalar : nullptr) {
  check((is_read_late ? tutti_op_create_premul_sum_at : tutti_op_create_premul_sum)(scalar, type, &op));
}

void Communicator::check_started() const {
  if (failure_) std::rethrow_exception(failure_);
  if (phase_ == Phase::closed) fail(Result::invalid_argument, "The communicator was destroyed or aborted.");
  if (phase_ == Phase::starting) {
    fail(Result::invalid_usage,
         "The communicator is still starting. End the group call that makes it, and wait until ncclCommGetAsyncError "
         "gives ncclSuccess.");
  }
}

const Communicator::Place& Communicator::place() const {
  const std::lock_guard lock(mutex_);
  check_started();
  return place_;
}

void Communicator::check_open() const {
  const std::lock_guard lock(mutex_);
  check_started();
  if (phase_ == Phase::finalized) fail(Result::invalid_usage, "The communicator was finalized. Destroy it.");
  if (phase_ == Phase::replaced)
    fail(Result::invalid_usage, "The communicator was shrunk with NCCL_SHRINK_ABORT. Use the new one.");
}

Result Communicator::status() const {
  const std::lock_guard lock(mutex_);
  if (phase_ == Phase::starting && !failure_) return Result::in_progress;
  check_started();
  if (!is_blocking && turns_ended_ != turns_taken_) return Result::in_progress;
  // Programs wait for a shrink by asking the parent, so the abort that they chose must not show.
  if (phase_ == Phase::open) check(tutti_group_status(place_.group));
  if (finalize_failure_) std::rethrow_exception(finalize_failure_);
  return Result::success;
}

void Communicator::refuse(Traffic traffic, const char* reason) noexcept {
  const std::lock_guard lock(mutex_);
  if (phase_ == Phase::starting) {
    if (traffic == Traffic::collective) ++early_collectives_;
    if (traffic == Traffic::transfer) had_early_transfer_ = true;
  } else if (phase_ == Phase::open) {
    // In the later phases it takes no call that could pass for this one.
    (traffic == Traffic::collective ? tutti_group_refuse : tutti_group_abort)(place_.group, reason);
  }
}

void Communicator::count_early_calls() {
  constexpr const char* reason = "The call was made while the communicator was still starting.";
  for (; early_collectives_ != 0; --early_collectives_) tutti_group_refuse(place_.group, reason);
  if (had_early_transfer_) tutti_group_abort(place_.group, reason);
}

tutti_stream_t Communicator::gpu_stream_on(NativeStream native) {
  if (gpu_stream_ == nullptr) fail(Result::invalid_argument, "The communicator was destroyed or aborted.");
  check(tutti_stream_set_native(gpu_stream_, native));
  return gpu_stream_;
}

tutti_stream_t Communicator::host_stream(Traffic traffic) {
  check_open();
  tutti_stream_t& stream = host_streams_[static_cast<size_t>(traffic)].handle;
  if (stream == nullptr) check(tutti_stream_create(&stream));
  return stream;
}

std::byte* Communicator::snapshot_memory(size_t bytes) {
  if (bytes > snapshot_bytes_) {
    // Doubling keeps all the earlier ones together smaller than the last.
    const size_t wanted = std::max({bytes, 2 * snapshot_bytes_, least_snapshot_bytes});
    snapshot_memories_.push_back(allocate_on_gpu(device, wanted));
    snapshot_bytes_ = wanted;
  }
  return static_cast<std::byte*>(snapshot_memories_.back().get());
}

void Communicator::await(tutti_stream_t stream, Traffic traffic) {
  HostStream& own = host_streams_[static_cast<size_t>(traffic)];
  const std::lock_guard lock(own.waiting);
  try {
    check(tutti_stream_wait(stream));
  } catch (...) {
    if (!own.failure) own.failure = std::current_exception();
  }
  if (own.failure) std::rethrow_exception(own.failure);
}

RedOp Communicator::add_operator(std::shared_ptr<const Operator> premul_sum) {
  const std::lock_guard lock(mutex_);
  // Tutti's numbers for operators lie far above those that NCCL has built in.
  const RedOp op = premul_sum->op;
  operators_.emplace(op, std::move(premul_sum));
  return op;
}

std::shared_ptr<const Operator> Communicator::find_operator(RedOp op) const {
  const std::lock_guard lock(mutex_);
  const auto found = operators_.find(op);
  if (found == operators_.end()) fail_for_operator(op);
  return found->second;
}

void Communicator::remove_operator(RedOp op) {
  const std::lock_guard lock(mutex_);
  if (operators_.erase(op) == 0) fail_for_operator(op);
}

void* Communicator::add_buffer(void* memory, size_t bytes) {
  Buffer buffer{memory, register_memory(memory, bytes, device != TUTTI_NO_DEVICE)};
  const std::lock_guard lock(mutex_);
  return buffers_.emplace(new_handle(), std::move(buffer)).first->first;
}

void* Communicator::find_buffer(void* handle) const {
  const std::lock_guard lock(mutex_);
  const auto found = buffers_.find(handle);
  if (found == buffers_.end()) fail_for_buffer(handle);
  return found->second.memory;
}

void Communicator::remove_buffer(void* handle) {
  std::unique_lock lock(mutex_);
  const auto removed = buffers_.extract(handle);
  lock.unlock();
  if (removed.empty()) fail_for_buffer(handle);
}

uint64_t Communicator::take_turn() {
  const std::lock_guard lock(mutex_);
  return turns_taken_++;
}

void Communicator::await_turn(uint64_t turn) {
  std::unique_lock lock(mutex_);
  turn_ended_.wait(lock, [&] { return turns_ended_ == turn; });
}

void Communicator::end_turn() {
  const std::lock_guard lock(mutex_);
  ++turns_ended_;
  turn_ended_.notify_all();
}

bool Communicator::await_idle(std::chrono::milliseconds limit) {
  std::unique_lock lock(mutex_);
  return turn_ended_.wait_for(lock, limit, [&] { return turns_ended_ == turns_taken_; });
}

void Communicator::keep_failure(std::exception_ptr failure) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
}

}  // namespace tutti::nccl
