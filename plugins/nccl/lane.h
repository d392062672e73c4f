// One of NCCL's one-way comms, with its registrations and a queue of transfers. Transfers are numbered from 0, and
// are posted and finished in that order. The caller keeps calls from overlapping.
#pragma once

#include <limits>

#include "vendor.h"

namespace tutti::nccl {

struct Transfer {
  void* data = nullptr;
  size_t bytes = 0;                          // Once a receive has finished, those that arrived.
  const tutti_net_memory* memory = nullptr;  // Null: registered for this transfer alone.
  uint64_t gate = 0;                         // Not posted until advance is given this number or a higher one.
  bool is_awaited = false;                   // The runtime holds a request for it.
  bool is_exact = false;                     // A receive that must fill its buffer.
};

class Lane {
 public:
  static constexpr size_t depth = 16;
  static_assert(2 * depth <= abi::most_requests, "There may be as many flushes as receives.");

  Lane(Vendor& vendor, const Device& device, Direction direction)
      : vendor_(vendor), device_(device.index), direction_(direction), registrations_(device.registrar) {}
  ~Lane() { close(); }
  Lane(const Lane&) = delete;

  // For a lane that leads in: makes the handle to which the peer connects.
  void listen(Handle& handle);
  // Each is repeated until it gives true.
  bool accept();
  bool connect(const Handle& peer_handle);
  // Gives up every transfer. False where the plugin may still use their buffers.
  bool close() noexcept;

  bool is_full() const { return queued_ - finished_ == depth; }
  bool has_posted() const { return posted_ > finished_; }
  uint64_t queued() const { return queued_; }
  uint64_t finished() const { return finished_; }
  uint64_t finished_and_awaited() const { return finished_and_awaited_; }
  // Holds until `depth` later ones are queued.
  const Transfer& transfer(uint64_t number) const { return entries_[number % depth].transfer; }

  // The lane must not be full. Gives the transfer's number.
  uint64_t queue(const Transfer& transfer);
  // Posts and tests. A failure is kept instead of thrown, since what arrived before it is still good.
  void advance(uint64_t gate = std::numeric_limits<uint64_t>::max());
  const std::optional<Failure>& failure() const { return failure_; }

  // For a lane that leads in. Flushes have numbers of their own, so that none waits behind a later receive.
  // False: it was not started, for lack of room or because the lane has failed.
  bool flush(void* data, size_t bytes, const tutti_net_memory& memory);
  uint64_t started_flushes() const { return started_flushes_; }
  uint64_t finished_flushes() const { return finished_flushes_; }

  void forget(const tutti_net_memory* memory) noexcept { registrations_.forget(comm_, memory); }
  void deregister_all() noexcept { registrations_.clear(comm_); }

 private:
  struct Entry {
    Transfer transfer;
    tutti_net_memory own_memory;  // For a transfer that brings none.
    void* request = nullptr;
  };

  void post_queued(uint64_t gate);
  void test_posted();
  void test_flushes();

  Vendor& vendor_;
  int device_;
  Direction direction_;
  std::optional<void*> listener_;
  std::optional<Handle> peer_handle_;
  void* comm_ = nullptr;
  Registrations registrations_;

  std::array<Entry, depth> entries_;
  uint64_t queued_ = 0, posted_ = 0, finished_ = 0, finished_and_awaited_ = 0;
  std::array<void*, depth> flushes_{};
  uint64_t started_flushes_ = 0, finished_flushes_ = 0;
  std::optional<Failure> failure_;
  bool has_failed_test_ = false;
};

}  // namespace tutti::nccl
