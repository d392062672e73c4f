// The cost model of calls on host buffers.
#pragma once

#include "plan/estimate.h"

namespace tutti::plan {

class HostEstimate final : public Estimate {
 public:
  HostEstimate(Algorithm algorithm, const Query& query, const Shape& group_shape, const Machine& machine);

  int pipeline_around_network(int local_hops) override;
  void add_network_reduction(double times, double chunks) override;
  int peers_at_once(int wanted) override;

  // Whether a pass still has room for whole elements in each scratch chunk.
  bool fits_scratch() const;
  Choice result() const;

 private:
  void cut(int chunk_count) override;
  int depth_for(int stages, int paths) override;
  void price(const Phase& phase, bool is_streamed) override;
  double pieces_of(double chunks) const;

  const Machine& machine_;
  bool is_on_boards_;
  double chunk_bytes_;  // In one pass.
  double passes_ = 1;
  double pass_ns_ = 0;
};

}  // namespace tutti::plan
