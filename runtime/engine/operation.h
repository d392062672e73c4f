// A call in progress. It never blocks, so any thread may advance it, one at a time, and a thread may advance many.
// Failing its group cancels it. Its Patience notices timeouts, departures and interrupts.
//
// A blocking call is advanced by its caller, and a short one completes in its first advance, which is inlined. On a
// host stream the caller begins a short call, and the progress thread goes on unless a thread waits for the stream or
// tests it. A warm call allocates nothing.
#pragma once

#include "engine/monitor.h"
#include "engine/waiter.h"

namespace tutti {

// What an operation waits for. Without peers, it is an earlier call of this rank, which has a timeout of its own once
// it has begun.
struct Needs {
  // Which departures of a peer leave no hope.
  enum class Fatal : uint8_t { any, all_but_finalize, death, none };
  struct Peer {
    int rank;  // In the group.
    bool is_send;
    uint64_t position;  // As in Awaited.
    Fatal fatal;

    bool is_lost_by(const Departure& departure) const {
      return fatal == Fatal::any ||
             (fatal == Fatal::all_but_finalize && departure.kind != Departure::Kind::finalized) ||
             (fatal == Fatal::death && departure.kind == Departure::Kind::died);
    }
  };

  Signature call;
  std::pmr::vector<Peer> peers;
  bool is_from_any_rank = false;  // Then the peers are only some of those that could end the wait.

  void add(std::span<const Transfer> transfers);
};

// Follows one wait from its last progress on, counts it against a peer, and fails the group where it has become
// pointless.
class Patience {
 public:
  void reset() {
    if (wait_) [[unlikely]]
      wait_.reset();
  }
  bool is_waiting() const { return wait_.has_value(); }
  // Whenever nothing has moved. Now and then it has `list` fill in the Needs. Only an interrupt of a stream's waiter is
  // thrown.
  template <typename List>
  void look(Monitor& monitor, Runner runner, List list) {
    const bool is_new = !wait_;
    if (!is_due(monitor, runner) && !is_new) return;
    StackArena<32 * sizeof(Needs::Peer)> arena;
    Needs needs{.peers = std::pmr::vector<Needs::Peer>(arena.resource())};
    try {
      list(needs);
      charge(monitor, needs);
      if (!is_new) check(monitor, needs, runner);
    } catch (...) {
      monitor.give_up(needs.call);
    }
  }

 private:
  struct Wait {
    Wait() {}  // NOLINT(modernize-use-equals-default): clang cannot use a nested default before its class ends
    ~Wait() { settle(stopwatch.lap()); }
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;
    void settle(Duration until) {
      // Relaxed: only a count.
      if (account != nullptr) account->fetch_add((until - settled).count(), std::memory_order_relaxed);
      settled = until;
    }

    Stopwatch stopwatch;
    Duration waited{};
    std::atomic<int64_t>* account = nullptr;
    Duration settled{};
    Duration next_check = check_interval_of_waits;
    std::optional<Duration> gone_since;
    std::optional<Health::StallNote> stall;
    std::vector<Awaited> shown;
  };

  bool is_due(Monitor& monitor, Runner runner);
  void charge(Monitor& monitor, const Needs& needs);
  void check(Monitor& monitor, const Needs& needs, Runner runner);
  void show_stall(Monitor& monitor, const Needs& needs, Runner runner);

  std::optional<Wait> wait_;
};

class Operation {
 public:
  explicit Operation(Monitor& monitor) : monitor_(monitor) {}
  virtual ~Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;

  // Done once it has completed, or its group has failed. Nothing uses its buffers from then on.
  virtual Progress advance() noexcept = 0;
  virtual void prepare_to_sleep(WakeSources& /*sources*/) {}

  // One of these follows each advance that leaves it unfinished.
  void note_progress() { patience_.reset(); }
  void note_idleness(Runner runner) {
    if (!patience_.is_waiting()) note_waiting();
    patience_.look(monitor_, runner, [&](Needs& needs) { list(needs); });
  }

  Monitor& monitor() const { return monitor_; }

 protected:
  virtual void list(Needs& needs) = 0;
  // It has stopped spinning, and has not moved since.
  virtual void note_waiting() {}

 private:
  Monitor& monitor_;
  Patience patience_;
};

// Advances an operation on this thread until it is done. It is a template so that a final class is called directly.
template <typename Kind>
void finish(Kind& operation, Runner runner) {
  Waiter waiter(operation.monitor().progress, runner);
  for (Progress progress; (progress = operation.advance()) != Progress::done;) {
    if (progress == Progress::some) {
      operation.note_progress();
      waiter.note_progress();
    } else if (waiter.has_spun()) {
      operation.note_idleness(runner);
      waiter.rest([&](WakeSources& sources) { operation.prepare_to_sleep(sources); });
    }
  }
}

// Waits for another thread of this rank, which rings the rank's doorbell, or until the group has failed.
template <typename Condition>
void await_own_rank(Monitor& monitor, Runner runner, Condition holds) noexcept {
  for (Waiter waiter(monitor.progress, runner); !holds() && !monitor.group.has_failed();) {
    if (!waiter.has_spun()) continue;
    if (waiter.waited() > check_interval_of_waits) monitor.check_interrupt();
    waiter.rest([](WakeSources&) {});
  }
}

// ---- Transfers that progress together, so that bounded buffers cannot deadlock them ----

inline Progress advance_all(std::span<Transfer> transfers) {
  bool has_moved = false, is_done = true;
  for (Transfer& transfer : transfers) {
    has_moved |= !transfer.done && advance(transfer) != Progress::none;
    is_done &= transfer.done;
  }
  return is_done ? Progress::done : has_moved ? Progress::some : Progress::none;
}

void prepare_all_to_sleep(std::span<const Transfer> transfers, WakeSources& sources);
// For a group that has failed. Frees the buffers of the unfinished ones.
void abandon_all(std::span<Transfer> transfers) noexcept;

}  // namespace tutti
