// All of a rank's ways to reach the others: shared memory within its host, and the plugin beyond it.
// Any thread may call. It outlives its links, and the control thread ends before it does.
#pragma once

#include <memory>

#include "link/in_network/plugin_reduction.h"
#include "link/in_network/reducer_link.h"
#include "link/net/transport.h"
#include "link/shm/transport.h"
#include "support/user_key.h"
#include "topology/placement.h"

namespace tutti {

// What the topology recommends.
struct Routes {
  std::vector<int> devices{0};       // The plugin's devices for this rank,
  std::vector<int> host_devices{0};  // and for all ranks of its host.
  std::vector<int> ring_places;      // By world rank, and the same on every rank. Empty: rank order.
  // To choose again, once the rank's real GPU is known.
  std::shared_ptr<const topology::Topology> host = std::make_shared<topology::Topology>();
  std::vector<topology::NetDevice> net_devices;
};

class Mesh {
 public:
  // The plugin is null where every rank is reached through shared memory.
  Mesh(const Roster& roster, Control& control, std::unique_ptr<net::Plugin> plugin, const Settings& settings,
       const Log& log, Routes routes = {})
      : roster_(roster),
        routes_(std::move(routes)),
        reducers_{settings.text("TUTTI_REDUCERS"), settings.text("TUTTI_SECRET")} {
    reducers_.encrypts = roster.encrypts;
    if (is_unfit_for_encryption(reducers_.secret, settings)) reducers_.secret.clear();
    if (settings.flag("TUTTI_SHM") && roster.size() > 1)
      shm_ = std::make_unique<shm::Transport>(control, settings, log);
    if (plugin) net_ = std::make_unique<net::Transport>(std::move(plugin), routes_.devices, control, roster, log);
  }

  // Ranks with the same number talk through shared memory.
  int shm_domain_of(int world_rank) const { return shm_ ? roster_.of(world_rank).host : world_rank; }

  // Rings visit a shared-memory domain's ranks by rising place.
  int ring_place_of(int world_rank) const {
    return routes_.ring_places.empty() ? 0 : routes_.ring_places[static_cast<size_t>(world_rank)];
  }

  const Routes& routes() const { return routes_; }
  bool shares_memory_with(int world_rank) const { return shm_ && roster_.is_local(world_rank); }
  // Null where every rank is reached through shared memory.
  net::Transport* network() const { return net_.get(); }

  std::unique_ptr<Link> open(int world_rank, ChannelId channel) {
    return shares_memory_with(world_rank) ? shm_->open(world_rank, channel) : net_->open(world_rank, channel);
  }

  // Through the reducers where some are named, else through the plugin's table.
  std::unique_ptr<ReductionLink> open_reduction(uint64_t group_id, Lane lane, int rail) {
    if (reducers_.addresses.empty()) return net::make_plugin_reduction(*net_, net_->devices_for(lane).front());
    ReducerAccess access = reducers_;
    access.rail_secret =
        prove(roster_.secret, Writer().put_text("rail").put(channel_of(group_id, lane)).put(rail).bytes());
    access.own_name = roster_.describe(roster_.own_rank);
    return make_reducer_link(access);
  }

  // Only where memory is shared.
  shm::Segment& segment() const { return shm_->segment(); }
  void reclaim_shared_memory() { shm_->reclaim(); }

  // True the first time.
  bool note_lack_of_a_board() { return !has_lacked_a_board_.exchange(true); }

  // Rung for news through shared memory.
  Doorbell& doorbell() { return shm_ ? shm_->doorbell() : lone_doorbell_; }

  // The group has failed: its messages are no longer wanted.
  void discard(uint64_t group_id) {
    for (const Lane lane : all_lanes) {
      if (net_) net_->discard(channel_of(group_id, lane));
    }
    doorbell().ring();
  }

  // The group's links are gone.
  void retire(uint64_t group_id) {
    for (const Lane lane : all_lanes) {
      if (shm_) shm_->retire(channel_of(group_id, lane));
      if (net_) net_->retire(channel_of(group_id, lane));
    }
  }

  void drain(Duration patience) {
    if (net_) net_->drain(patience);
  }

 private:
  const Roster& roster_;
  Routes routes_;
  ReducerAccess reducers_;
  std::unique_ptr<shm::Transport> shm_;
  std::unique_ptr<net::Transport> net_;
  Doorbell lone_doorbell_;
  std::atomic<bool> has_lacked_a_board_{false};
};

}  // namespace tutti
