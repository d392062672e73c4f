// How far this rank has come in a group, and whether the group has failed. Any thread may read it.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string_view>

#include "call/membership.h"
#include "health/call_counters.h"
#include "health/report.h"
#include "link/link.h"
#include "link/link_table.h"
#include "support/error.h"

namespace tutti {

class GroupState : public Membership {
 public:
  explicit GroupState(Membership membership) : Membership(std::move(membership)), links_(world_ranks.size()) {}

  // Acquire: pairs with the release in Health::record().
  bool has_failed() const { return failed_.load(std::memory_order_acquire); }
  // Throws the first cause, if there is one.
  void check() const {
    if (has_failed()) [[unlikely]]
      throw_cause();
  }
  [[noreturn]] void throw_cause() const;
  // Of a group that has failed, for passing on to another. No call has been told by it.
  const Error& cause() const { return *cause_; }
  // A mismatch that no call has thrown yet.
  bool has_untold_mismatch() const { return has_failed() && cause_->code() == TUTTI_ERROR_MISMATCH && !was_told_; }

  // The first two are for the thread whose turn it is. Release: the log is written before the count that implies it;
  // pairs with the acquire in report().
  void note_begun(const Signature& call) {
    collectives_.add(call);
    begun_.store(call.sequence, std::memory_order_release);
  }
  void note_completed(uint64_t sequence) { completed_.store(sequence, std::memory_order_release); }
  // It needs no memory, and keeps the beginning of the reason.
  void note_refused(uint64_t sequence, std::string_view reason) noexcept;
  // For the holder of the mailbox's lock.
  void note_transfer(const Signature& call, int peer, bool is_send) {
    transfers_.add(call, peer, is_send);
    if (call.on_device == 0) counters.of(CallKind::transfer).count(call.count * type_bytes(call.plain_type()));
  }
  // Sends and receives on GPUs begin without the host, which counts them afterwards.
  void note_gpu_transfers(std::vector<TransferCounts> counts) {
    const std::lock_guard lock(mutex_);
    gpu_transfers_ = std::move(counts);
  }
  uint64_t completed() const { return completed_.load(std::memory_order_acquire); }

  bool is_in_a_collective() const { return begun_.load(std::memory_order_acquire) > completed(); }
  // How often this rank has called tutti_group_abort, and once more where another's call failed the group.
  uint64_t aborts() const { return aborts_; }

  // It does not own them.
  const LinkTable& links() const { return links_; }
  LinkTable& links() { return links_; }

  GroupReport report(const ReportRequest& request) const;

  CallCounters counters;

 private:
  friend class Health;

  std::atomic<bool> failed_{false};
  mutable std::atomic<bool> was_told_{false};
  std::atomic<uint64_t> aborts_{0};
  std::optional<Error> cause_;
  LinkTable links_;

  std::atomic<uint64_t> begun_{0};
  std::atomic<uint64_t> completed_{0};
  CallLog collectives_;
  CallLog transfers_;

  // The last calls that were refused in a row.
  struct Refusals {
    uint64_t first = 0;
    uint64_t last = 0;
    std::array<char, 320> reason{};
  };
  mutable std::mutex mutex_;
  Refusals refusals_;
  std::vector<TransferCounts> gpu_transfers_;
};

}  // namespace tutti
