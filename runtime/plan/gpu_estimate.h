// The cost model of calls on GPU buffers, for one way to share the data among blocks.
//
// A block takes its rounds one after another. A rank's blocks share its links within the host, its adapter and its
// proxy: in step they queue for each in turn, and staggered they keep all busy at once.
//
// No value in it was measured on a GPU, and some terms are fitted to benchmarks/simgrid/run --gpu. In that simulation
// ranks start together, nothing jitters, and neither switches nor GPU memory limit anything. It leaves out the launch,
// and the gain from fusing a receive with the next send.
#pragma once

#include "plan/estimate.h"
#include "plan/gpu.h"

namespace tutti::plan {

// What is asked for. A short call gets fewer blocks, and a plan with much scratch more windows.
struct Sharing {
  uint32_t blocks = 1;
  size_t rows = 1;  // The windows of each block.
  bool is_staggered = false;
};

class GpuEstimate final : public Estimate {
 public:
  GpuEstimate(Algorithm algorithm, const Query& query, const Shape& group_shape, const GpuMachine& machine,
              const Sharing& sharing);

  int pipeline(int stages, int paths) override;
  int pipeline_around_network(int /*local_hops*/) override { return 1; }
  void add_network_reduction(double times, double chunks) override;
  int peers_at_once(int wanted) override;

  bool fits_scratch() const { return window_bytes_ > 0; }
  // No sharing gets below the time that the busiest link takes.
  double least_ns() const;
  GpuChoice result() const;

 private:
  // The time of one window in each block.
  struct Load {
    double latency_ns = 0;        // What remains of alone_ns, and
    double proxy_latency_ns = 0;  // of proxy_ns, however short the window.
    double alone_ns = 0;          // Of a block that has the GPU to itself.
    double in_step_ns = 0;        // Of blocks that all do the same at once.
    double link_ns = 0;
    double adapter_ns = 0;
    double proxy_ns = 0;
  };

  void cut(int chunk_count) override;
  void price(const Phase& phase, bool is_streamed) override;
  void add_load(double times, const Load& load);
  Load load_within(const Phase& phase, double proxied) const;
  Load load_by_proxy(const Phase& phase, double proxied) const;
  double pieces_of(double chunks) const;

  const GpuMachine& machine_;
  const Sharing wanted_;
  const size_t total_bytes_;
  uint32_t blocks_ = 1;
  size_t window_bytes_ = 0;
  size_t stagger_bytes_ = 0;
  double rows_ = 1;         // Of the busiest block, without the extra window of a stagger.
  double chunk_bytes_ = 0;  // On average.
  Load row_;
};

}  // namespace tutti::plan
