// The cost model of calls on host buffers.
//
// With the values of Machine, a phase takes its busiest rank: latency + messages x overhead + max(bytes through memory,
// bytes through the host's network link) + reducing + copying.
// - Over the network only the first message's overhead counts, since later ones overlap the transfer.
// - A host's ranks share its network link.
// - Where ranks outnumber cores, a phase takes at least all ranks' work divided by the cores, plus the context
//   switches. Their work on messages between hosts comes on top of the network's time.
// - A plan that runs in several passes pays every phase in each.
// - host_estimate.cpp explains the factors for boards, for shared cores, for flows that change and for many peers.
//
// It does not see flows that collide on a switch's uplinks. benchmarks/simgrid/run compares it with a simulator, whose
// ideal flows pay neither of the last two factors. Shared cores, uneven hosts and in_network are not simulated.
#pragma once

#include "plan/estimate.h"

namespace tutti::plan {

class HostEstimate final : public Estimate {
 public:
  HostEstimate(Algorithm algorithm, const Query& query, const Shape& group_shape, const Machine& machine);

  int pipeline(int stages, int paths) override;
  int pipeline_around_network(int local_hops) override;
  void add_network_reduction(double times, double chunks) override;
  int peers_at_once(int wanted) override;

  // Whether a pass still has room for whole elements in each scratch chunk.
  bool fits_scratch() const;
  Choice result() const;

 private:
  void cut(int chunk_count) override;
  void price(const Phase& phase, bool is_streamed) override;
  double pieces_of(double chunks) const;

  const Machine& machine_;
  LinkCost remote_;
  bool is_on_boards_;
  double chunk_bytes_;  // In one pass.
  double passes_ = 1;
  double pass_ns_ = 0;
};

}  // namespace tutti::plan
