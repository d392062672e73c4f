// The engine's side of a group: its links, its plans and the order of its calls. Any thread may call, except where
// noted. It must be idle when it is destroyed.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "call/sequencer.h"
#include "engine/plan_cache.h"
#include "engine/services.h"
#include "health/group_state.h"

namespace tutti {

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

  Sequencer& sequencer() { return sequencer_; }
  void check_interrupt() { sequencer_.check_interrupt(); }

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

  // Comes before a refusal. It needs no memory.
  void await_replays() noexcept;

  // For a group that has failed. Waits until its calls have ended, as far as they do.
  void await_end_of_calls();

  // Waits for the collectives with earlier tickets, and keeps later ones out while it lives. Unless its call is
  // completed, the group fails.
  class Turn {
   public:
    Turn(Communicator& communicator, const Ticket& ticket) : communicator_(communicator), turn_(ticket.turn) {
      communicator.sequencer_.begin_turn(ticket);
    }
    ~Turn() { communicator_.sequencer_.end_turn(turn_, is_complete_); }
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
      is_complete_ = true;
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
    bool is_complete_ = false;
    int64_t began_ns_ = 0;
  };

 private:
  Link& open_link(Lane lane, int peer);

  Services& services_;
  GroupState group_;

  Sequencer sequencer_;
  PlanCache plans_;
  std::vector<Transfer> transfers_;
  std::vector<kernels::Operand> operands_;

  NetworkReduction network_reduction_;

  std::once_flag has_gpu_;
  std::unique_ptr<GpuGroup> gpu_;
  std::atomic<bool> is_on_gpu_{false};

  std::mutex opening_;
  std::vector<std::unique_ptr<Link>> open_links_;
};

}  // namespace tutti
