// The engine's side of a group: its links, its plans and the order of its calls. Any thread may call, except where
// noted. It must be idle when it is destroyed.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/plan_cache.h"
#include "engine/services.h"
#include "health/group_state.h"

namespace tutti {

// A collective's place in its group's order.
struct Ticket {
  uint64_t turn = 0;
  uint64_t sequence = 0;
};

class GpuGroup;

class Communicator {
 public:
  Communicator(Services& services, Membership membership);
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  Services& services() const { return services_; }
  const GroupState& group() const { return group_; }
  void fail(const Error& cause, int dead_rank = TUTTI_NO_RANK) { services_.health.fail(group_, cause, dead_rank); }
  void note_transfer(const Signature& call, int peer, bool is_send) { group_.note_transfer(call, peer, is_send); }

  // Fails the group if the program wants the wait to end.
  void check_interrupt();

  Link& link(Lane lane, int peer) {
    // Acquire: pairs with the release in open_link().
    Link* found = group_.link(lane, peer).load(std::memory_order_acquire);
    return found != nullptr ? *found : open_link(lane, peer);
  }

  // Only the holder of the turn uses it.
  struct NetworkReduction {
    bool is_settled = false;              // The members have asked the network.
    std::unique_ptr<ReductionLink> link;  // On a leader.
  };
  NetworkReduction& network_reduction() { return network_reduction_; }

  // Made by the first GPU call.
  GpuGroup& on_gpu();

  // Staged GPU calls beside a graph take their places only when they run, but in the order in which they were made.
  // A host call that is made after one of them first waits for that.
  uint64_t queue_for_place() { return queued_for_places_++; }
  void await_places(uint64_t calls) noexcept;
  void note_placed() {
    ++placed_;
    turn_ended_.ring();
  }
  void await_all_places() noexcept {
    if (const uint64_t calls = queued_for_places_; placed_ < calls) [[unlikely]]
      await_places(calls);
  }

  // Collectives through links that were made or refused so far.
  uint64_t calls_made() const { return tickets_ + skipped_; }

  // Every ticket must be followed by a Turn, or later calls wait for ever.
  Ticket take_ticket() {
    // Relaxed: the turn orders the calls' work.
    const uint64_t turn = tickets_.fetch_add(1, std::memory_order_relaxed);
    return {turn, turn + 1 + skipped_.load(std::memory_order_relaxed)};
  }
  // A refused call uses up a sequence number, so that this rank's next call cannot pass for it with the other ranks.
  void skip_sequence(uint64_t calls = 1) {
    group_.note_refused(skipped_.fetch_add(calls, std::memory_order_relaxed) + calls +
                        tickets_.load(std::memory_order_relaxed));
  }

  // Waits for the collectives with earlier tickets, and keeps later ones out while it lives.
  class Turn {
   public:
    Turn(Communicator& communicator, const Ticket& ticket) : communicator_(communicator), turn_(ticket.turn) {
      // Acquire: pairs with the release in the destructor.
      if (communicator.serving_.load(std::memory_order_acquire) != turn_) [[unlikely]]
        communicator.await_turn(turn_);
    }
    ~Turn() {
      communicator_.serving_.store(turn_ + 1, std::memory_order_release);
      communicator_.turn_ended_.ring();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

    // Enter the call in the group's history, and in the timeline if there is one. Only the first `begin` counts.
    void begin(const Signature& call) {
      if (std::exchange(has_begun_, true)) return;
      communicator_.group_.note_begun(call);
      if (communicator_.services_.health.timeline() != nullptr) [[unlikely]]
        began_ns_ = Timeline::now_ns();
    }
    void complete(const Signature& call) {
      communicator_.group_.note_completed(call.sequence);
      if (began_ns_ != 0) [[unlikely]]
        communicator_.services_.health.timeline()->add_call(call, communicator_.group_.name, began_ns_);
    }

    PlanCache& plans() const { return communicator_.plans_; }
    // Room for a round's transfers, kept between calls.
    std::vector<Transfer>& transfers() const { return communicator_.transfers_; }
    std::vector<kernels::Operand>& operands() const { return communicator_.operands_; }

   private:
    Communicator& communicator_;
    uint64_t turn_;
    bool has_begun_ = false;
    int64_t began_ns_ = 0;
  };

 private:
  void await_turn(uint64_t turn) noexcept;
  Link& open_link(Lane lane, int peer);

  Services& services_;
  GroupState group_;

  std::atomic<uint64_t> tickets_{0};
  std::atomic<uint64_t> skipped_{0};
  std::atomic<uint64_t> serving_{0};
  std::atomic<uint64_t> queued_for_places_{0};
  std::atomic<uint64_t> placed_{0};
  Doorbell turn_ended_;
  PlanCache plans_;
  std::vector<Transfer> transfers_;
  std::vector<kernels::Operand> operands_;

  NetworkReduction network_reduction_;

  std::once_flag has_gpu_;
  std::unique_ptr<GpuGroup> gpu_;

  std::mutex opening_;
  std::vector<std::unique_ptr<Link>> open_links_;
};

}  // namespace tutti
