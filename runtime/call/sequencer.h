// The one owner of a group's order. It admits, refuses and completes every call, so that a call either runs, uses up
// its number or fails the group, and no later call can pass for it. Any thread may call, and nothing waits.
//
// Collectives run in one of two lanes. Those on the host take tickets, and run one at a time in their order. Those on
// a GPU run without the host, so their kernels compare what came before them instead.
#pragma once

#include <atomic>
#include <deque>
#include <string_view>

#include "support/doorbell.h"
#include "support/error.h"
#include "support/home_thread.h"

namespace tutti {

// A collective's place among those on the host.
struct Ticket {
  uint64_t turn = 0;
  uint64_t refusals = 0;  // Before it.
  // The GPU calls before the last of those. Until they have completed, another rank's refusal may stand for one.
  uint64_t gpu_before_refusal = 0;

  uint64_t sequence() const { return turn + 1 + refusals; }
};

// What came before a call on this rank, apart from GPU calls.
struct Position {
  uint64_t numbers = 0;  // Collectives on the host, and refusals.
  uint64_t refusals = 0;
};

// What the sequencer needs of a group's kernels.
class GpuLane {
 public:
  struct Completed {
    uint64_t direct = 0;
    uint64_t replayed = 0;
  };
  virtual ~GpuLane() = default;
  virtual Completed completed() const = 0;
  // Replays that start from here on know of all the refusals so far.
  virtual void show_refusals() = 0;
};

class Sequencer {
 public:
  // The group whose order it keeps.
  class Owner {
   public:
    virtual ~Owner() = default;
    // It does nothing where the group has failed already.
    virtual void fail(const Error& cause) noexcept = 0;
    virtual void note_refused(uint64_t sequence, std::string_view reason) noexcept = 0;
    virtual uint64_t last_completed() const = 0;
  };

  // It rings the doorbell whenever a waiting call may go on.
  Sequencer(Owner& owner, Doorbell& doorbell) : owner_(owner), doorbell_(doorbell) {}

  // A collective, from where it enters Tutti until it has a place. One that ends without a place was refused.
  class Entry {
   public:
    explicit Entry(Sequencer& sequencer) : sequencer_(sequencer) {}
    ~Entry() {
      if (is_open_) [[unlikely]]
        refuse(out_of_memory().what());
    }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

    bool is_open() const { return is_open_; }

    // At most one of the following.

    // For a call on the host. end_turn() must follow.
    Ticket take_ticket() noexcept {
      is_open_ = false;
      const std::lock_guard lock(sequencer_.mutex_);
      return {sequencer_.tickets_++, sequencer_.refusals(), sequencer_.gpu_before_refusal_};
    }
    // For a call on a GPU. Without a GPU lane, it counts as completed.
    Position place_on_gpu();
    // A capture is no call. Its replays are.
    void end_as_capture() noexcept { is_open_ = false; }
    void refuse(std::string_view reason) noexcept {
      is_open_ = false;
      sequencer_.refuse(reason);
    }

   private:
    Sequencer& sequencer_;
    bool is_open_ = true;
  };

  // For work that peers count on and that has no number to use up, such as a send: unless it is kept, the group fails.
  // The holder fails the group with a better cause where it has the memory for one.
  class Pledge {
   public:
    explicit Pledge(Sequencer& sequencer) : sequencer_(sequencer) {}
    ~Pledge() {
      if (!is_kept_) [[unlikely]]
        sequencer_.owner_.fail(out_of_memory());
    }
    Pledge(const Pledge&) = delete;
    Pledge& operator=(const Pledge&) = delete;

    void keep() { is_kept_ = true; }

   private:
    Sequencer& sequencer_;
    bool is_kept_ = false;
  };

  // Uses up the next numbers. It needs no memory.
  void refuse(std::string_view reason, uint64_t calls = 1) noexcept;
  // Relaxed: only the order within a thread has a meaning.
  uint64_t refusals() const { return refusals_.load(std::memory_order_relaxed); }
  Position position() const;
  // The set-up of the GPUs happens once, and does not count among the program's collectives.
  void note_set_up(const Ticket& ticket) noexcept;

  // Whether the collectives before the ticket have ended. From then on it holds the turn, until end_turn().
  bool has_come(const Ticket& ticket) noexcept {
    // Acquire: pairs with the release in end_turn().
    return serving_.load(std::memory_order_acquire) == ticket.turn &&
           (ticket.gpu_before_refusal <= awaited_gpu_calls_ || has_completed_on_gpu(ticket.gpu_before_refusal));
  }
  // A call that is not complete must have failed the group. Then it need not have waited for its turn.
  void end_turn(const Ticket& ticket, bool was_held, bool is_complete) noexcept {
    if (!is_complete) [[unlikely]]
      return end_failed_turn(ticket.turn, was_held);
    serving_.store(ticket.turn + 1, std::memory_order_release);
    doorbell_.ring();
  }
  // Grows whenever a call ends, in either lane.
  uint64_t ended_calls() const;
  // Of those on the host.
  bool have_all_ended() const;

  // The lane must last as long as the group has calls.
  void add_gpu_lane(GpuLane& lane) { gpu_lane_ = &lane; }
  // The program's collectives up to this number have all completed or been refused, in either lane.
  uint64_t completed() const;

 private:
  // The first of some GPU calls in a row.
  struct GpuRun {
    uint64_t gpu_before;
    uint64_t turns_before;
    uint64_t numbers_before;
  };

  bool has_completed_on_gpu(uint64_t calls) noexcept;
  void end_failed_turn(uint64_t turn, bool was_held) noexcept;
  // These need the lock.
  Position current_position() const;
  uint64_t completed_turns() const;
  GpuLane::Completed completed_on_gpu() const;
  void forget_completed_runs();

  Owner& owner_;
  Doorbell& doorbell_;

  std::atomic<uint64_t> refusals_{0};
  std::atomic<uint64_t> serving_{0};
  std::atomic<uint64_t> abandoned_turns_{0};
  uint64_t awaited_gpu_calls_ = 0;  // For the holder of the turn.
  std::atomic<GpuLane*> gpu_lane_{nullptr};

  mutable HomeMutex mutex_;
  uint64_t tickets_ = 0;
  uint64_t gpu_before_refusal_ = 0;
  uint64_t first_failed_turn_ = UINT64_MAX;
  uint64_t set_up_number_ = UINT64_MAX;
  uint64_t gpu_calls_ = 0;
  std::deque<GpuRun> gpu_runs_;
};

}  // namespace tutti
