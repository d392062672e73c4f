// The cost model. An algorithm describes itself as phases that depend on each other, and this adds up their time.
// It allocates nothing. Amounts are in chunks, and need not be whole.
#pragma once

#include "plan/planner.h"

namespace tutti::plan {

// What the busiest rank does in a phase.
struct Phase {
  double times = 1;
  double sends = 1;
  double receives = 1;
  double chunks = 1;   // In each message.
  double reduced = 0;  // Chunks that it combines into a sum,
  double copied = 0;   // and that it moves within its own memory.
  double remote = 0;   // The share of its messages that cross hosts.
  double sharers = 1;  // The ranks of its host that use the network as much.
  double ranks = 0;    // The ranks of the group that are as busy. 0 means all.
};

class Estimate {
 public:
  Estimate(Algorithm algorithm, const Query& query, const Shape& group_shape, const Machine& machine);

  const Collective collective;
  const Operator op;
  const Shape& shape;
  const int size;
  const int hosts;
  const double per_host;  // On the fullest host.

  // Comes before the phases, since it sets the number of passes.
  void needs(double scratch_chunks, int chunk_count = 1);
  // The further scratch of a round that takes so many chunks by recv_reduce: a user operator must receive them first.
  double landing(double chunks) const { return op == Operator::built_in ? 0 : chunks; }
  // Sets the pipeline depth that suits a path of `stages` hops, and returns it. Comes before needs().
  int pipeline(int stages);
  void add(const Phase& phase) { add(phase, false); }
  // The same for rounds whose messages over the network follow earlier ones closely, and so hide their latency.
  void add_streamed(const Phase& phase) { add(phase, true); }
  // The same three for a reduction by the network. The first sets the number of rails, and returns it.
  int use_rails();
  int pipeline_around_network(int local_hops);
  void add_network_reduction(double times, double chunks);
  // Declares that each host sends to the same few others throughout. Comes before the phases; a pipeline implies it.
  void keeps_its_flows() { keeps_its_flows_ = true; }
  // Declares the most peers that any rank talks to.
  void opens_links(int peers) { peers_ = peers; }
  // Declares the steps of the longest plan, where they are not the messages of the phases. Comes after those.
  void takes_steps(double steps) { steps_ = steps; }
  // Sets the peers in a round of pairwise, and returns them: `wanted`, unless blocks differ in length.
  int peers_at_once(int wanted);

  // Values for Phase::remote: among all of a rank's peers, for a peer at a distance, and for a path over all ranks.
  double remote_share() const { return (size - static_cast<double>(size) / hosts) / (size - 1); }
  double remote_at(int distance) const;
  // The runs that the blocks of so many neighbouring hosts make, not counting a wrap.
  double runs_of_hosts(double count) const;
  double any_remote() const { return hosts > 1 ? 1 : 0; }

  // Whether a pass still has room for whole elements in each scratch chunk.
  bool fits_scratch() const;
  Choice result() const;

 private:
  void add(const Phase& phase, bool is_streamed);
  int choose_depth(double round_ns, double filling_ns);

  const Query& query_;
  const Machine& machine_;
  Choice choice_;
  bool is_on_boards_;
  bool keeps_its_flows_ = false;
  double scratch_chunks_ = 0;
  double chunk_bytes_;  // In one pass.
  double passes_ = 1;
  double pass_ns_ = 0;
  double steps_ = 0;
  int peers_ = 0;
};

}  // namespace tutti::plan
