// The way from this rank's GPU to each member of a group: straight to its inboxes, or through the proxy. Any thread may
// call.
//
// Two members of one host settle that between themselves, and no call waits for it on the host: each offers its
// inboxes, maps the other's, tries them with one word and says how that went. A kernel that comes earlier waits for the
// outcome on the status page.
#pragma once

#include "engine/gpu/proxy/group_proxy.h"
#include "engine/gpu/rank_gpu.h"

namespace tutti {

// As Mesh::shm_domain_of, for GPU calls: members with the same number count as one host.
int gpu_domain_of(const Communicator& communicator, int member);
// The members that could map each other's GPUs, this rank among them.
std::vector<int> find_local_members(const Communicator& communicator);

class PeerRoutes : public std::enable_shared_from_this<PeerRoutes> {
 public:
  PeerRoutes(Communicator& communicator, std::shared_ptr<GroupMemory> memory, GroupProxy& proxy);

  // It begins to settle the route if need be, which calls the GPU runtime.
  kernels::gpu::Route route_to(int peer, bool is_for_transfers);
  kernels::gpu::QueueView queue_view() const;
  // The peers that kernels may wait for, in rising order.
  std::vector<int> used_peers() const;
  std::vector<int> undecided_peers() const;
  bool are_settled() const;

  void on_note(int peer, RouteNote note);
  // A kernel waits, and the runtime may in turn be waiting for that kernel. A mapping that is overdue is given up.
  void give_up_overdue();
  // The group is about to go.
  void close();

 private:
  struct Local {
    uint16_t index = 0;  // Among the local members.
    bool has_offered = false;
    std::optional<Instant> began_mapping;
    std::optional<bool> is_mapped_here;
    std::optional<bool> is_mapped_there;
    uint64_t view = 0;
    uint64_t route = kernels::gpu::undecided_route;
  };

  // These call the GPU runtime, without the lock.
  void offer(int peer);
  void map(int peer, RouteNote& offered);
  uint64_t try_mapping(GroupMemory& memory, uint16_t own_inbox, device::Export inboxes) const;
  // These need the lock.
  void settle_here(int peer, uint64_t view, Level level, std::string_view problem);
  void decide(int peer);
  void tell(int peer, RouteNote note) const;
  uint16_t own_inbox_at(const Local& peer) const { return own_index_ - (own_index_ > peer.index ? 1 : 0); }

  GroupProxy& proxy_;
  uint16_t own_index_ = 0;

  mutable std::mutex mutex_;
  Communicator* communicator_;  // Null once closed.
  std::shared_ptr<GroupMemory> memory_;
  std::map<int, Local> locals_;
  std::set<int> used_;
};

}  // namespace tutti
