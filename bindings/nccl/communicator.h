// What a ncclComm_t stands for: one rank of a Tutti group, with its streams, operators and registrations.
//
// Any thread may call. Those from `start` to `close` block, and run only in a task that has its turn (see tasks.h).
#pragma once

#include <tutti/tutti.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "abi.h"
#include "memory.h"
#include "world.h"

namespace tutti::nccl {

// A PreMulSum. A call in an open group call shares it, since the program may destroy it before the group ends.
struct Operator {
  Operator(const void* scalar, tutti_type_t type, bool is_read_late);
  ~Operator() { tutti_op_destroy(op); }
  Operator(const Operator&) = delete;
  Operator& operator=(const Operator&) = delete;

  tutti_op_t op = 0;
  const void* late_scalar;  // Null where the scalar was copied.
};

enum class Traffic { collective, transfer };

class Claim;

class Communicator {
 public:
  // Does not change once the communicator has started.
  struct Place {
    tutti_group_t group = nullptr;
    int rank = 0;
    int size = 0;
    int rank_without_gpu = TUTTI_NO_RANK;
    int64_t start_time_ns = 0;  // The same on all ranks, so it gives communicators one order everywhere.
  };

  Communicator(int own_device, bool blocks) : device(own_device), is_blocking(blocks) {}

  const int device;
  const bool is_blocking;
  std::atomic<bool> is_suspended{false};

  // Throws unless it has started. check_open also throws once it takes no more calls.
  const Place& place() const;
  void check_open() const;
  // Throws its failure. Otherwise success, or in_progress.
  Result status() const;
  // A call will never reach Tutti. One that was made while the communicator started counts once it has.
  void refuse(Traffic traffic, const char* reason) noexcept;

  // ---- Streams ----

  // Keeps other threads from redirecting or destroying the streams.
  std::unique_lock<std::mutex> lock_streams() { return std::unique_lock(streams_mutex_); }
  // These three need that lock.
  tutti_stream_t gpu_stream_on(NativeStream native);
  tutti_stream_t host_stream(Traffic traffic);
  // On its GPU, and shared by all its calls. It lasts until the communicator ends.
  std::byte* snapshot_memory(size_t bytes);
  // Waits for a host stream. Its first failure reaches every thread that waits, then or later.
  void await(tutti_stream_t stream, Traffic traffic);

  // ---- What the program creates on it ----

  RedOp add_operator(std::shared_ptr<const Operator> premul_sum);
  std::shared_ptr<const Operator> find_operator(RedOp op) const;
  void remove_operator(RedOp op);
  void* add_buffer(void* memory, size_t bytes);
  void* find_buffer(void* handle) const;
  void remove_buffer(void* handle);

  // ---- Tasks ----

  uint64_t take_turn();
  void await_turn(uint64_t turn);
  void end_turn();
  bool await_idle(std::chrono::milliseconds limit);
  void keep_failure(std::exception_ptr failure);

  void start(const Venue& venue, int rank, int size);
  // `child` is null for no_color.
  void split(int color, int key, Claim& claim, Communicator* child);
  void shrink(const std::vector<int>& remaining_ranks, Communicator& child);
  // `id` is zeros on the members that were given none.
  void grow(const UniqueId& id, int size, Claim& claim, Communicator& child);
  void finalize();
  // Completes the queued calls and releases everything. It may be repeated.
  void close();

  // These need no turn. One fails the group on every rank, for a shrunk child to take over. The other leaves it, and
  // also cuts short an init that waits for other ranks.
  void give_way();
  void abort();

 private:
  enum class Phase { starting, open, finalized, replaced, closed };
  struct Buffer {
    void* memory;
    Registration registration;
  };
  struct HostStream {
    tutti_stream_t handle = nullptr;
    std::mutex waiting;
    std::exception_ptr failure;
  };

  void adopt(std::shared_ptr<World> world, tutti_group_t group, std::string lineage);
  void agree_and_prepare(Place& place);
  void count_early_calls();
  void complete_queued_calls();
  void throw_if_aborted() const;
  void check_started() const;
  tutti_stream_t detach_gpu_stream();

  mutable std::mutex mutex_;
  std::condition_variable turn_ended_;
  uint64_t turns_taken_ = 0;
  uint64_t turns_ended_ = 0;
  Phase phase_ = Phase::starting;
  bool is_aborted_ = false;
  std::exception_ptr failure_;
  std::exception_ptr finalize_failure_;
  unsigned early_collectives_ = 0;  // Refused while it started.
  bool had_early_transfer_ = false;
  std::string awaited_tracker_;  // While init waits there.
  Place place_;
  std::map<RedOp, std::shared_ptr<const Operator>> operators_;
  std::map<void*, Buffer> buffers_;

  // Only tasks use these.
  std::shared_ptr<World> world_;
  std::string lineage_;  // How it came from the init call, in the same words on every rank.
  unsigned split_count_ = 0;
  std::map<std::vector<int>, unsigned> shrink_counts_;

  std::mutex streams_mutex_;
  tutti_stream_t gpu_stream_ = nullptr;
  std::array<HostStream, 2> host_streams_;    // By Traffic.
  std::vector<GpuMemory> snapshot_memories_;  // A graph may use those that became too small.
  size_t snapshot_bytes_ = 0;                 // Of the last.
};

// Handles are numbers that never come back, so a stale one is an error.
Handle add_communicator(std::shared_ptr<Communicator> communicator);
std::shared_ptr<Communicator> find_communicator(Handle handle);
std::shared_ptr<Communicator> find_communicator_or_null(Handle handle) noexcept;
[[noreturn]] void fail_for_communicator(Handle handle);
// False where it was stale already.
bool remove_communicator(Handle handle);

}  // namespace tutti::nccl
