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

class Communicator {
 public:
  Communicator(Services& services, Membership membership);
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  Services& services() const { return services_; }
  const GroupState& group() const { return group_; }
  void fail(const Error& cause) { services_.health.fail(group_, cause); }

  Link& link(Lane lane, int peer) {
    // Acquire: pairs with the release in open_link().
    Link* found = links_[static_cast<size_t>(peer) * 2 + static_cast<size_t>(lane)].load(std::memory_order_acquire);
    return found != nullptr ? *found : open_link(lane, peer);
  }

  // Every ticket must be followed by a Turn, or later calls wait for ever.
  Ticket take_ticket() {
    // Relaxed: the turn orders the calls' work.
    const uint64_t turn = tickets_.fetch_add(1, std::memory_order_relaxed);
    return {turn, turn + 1 + skipped_.load(std::memory_order_relaxed)};
  }
  // A refused call uses up a sequence number, so that this rank's next call cannot pass for it with the other ranks.
  void skip_sequence(uint64_t calls = 1) { skipped_.fetch_add(calls, std::memory_order_relaxed); }

  // Waits for the collectives with earlier tickets, and keeps later ones out while it lives.
  class Turn {
   public:
    Turn(Communicator& communicator, const Ticket& ticket) : communicator_(communicator), turn_(ticket.turn) {
      // Acquire: pairs with the release in the destructor.
      const auto has_come = [&] { return communicator.serving_.load(std::memory_order_acquire) == turn_; };
      communicator.turn_ended_.wait_until(has_come);
    }
    ~Turn() {
      communicator_.serving_.store(turn_ + 1, std::memory_order_release);
      communicator_.turn_ended_.ring();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

    PlanCache& plans() const { return communicator_.plans_; }
    // Room for a round's transfers, kept between calls.
    std::vector<Transfer>& transfers() const { return communicator_.transfers_; }
    std::vector<kernels::Operand>& operands() const { return communicator_.operands_; }

   private:
    Communicator& communicator_;
    uint64_t turn_;
  };

 private:
  Link& open_link(Lane lane, int peer);

  Services& services_;
  GroupState group_;

  std::atomic<uint64_t> tickets_{0};
  std::atomic<uint64_t> skipped_{0};
  std::atomic<uint64_t> serving_{0};
  Doorbell turn_ended_;
  PlanCache plans_;
  std::vector<Transfer> transfers_;
  std::vector<kernels::Operand> operands_;

  std::vector<std::atomic<Link*>> links_;
  std::mutex opening_;
  std::vector<std::unique_ptr<Link>> open_links_;
};

}  // namespace tutti
