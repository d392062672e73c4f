// How an algorithm describes itself to a cost model: as phases that depend on each other. HostEstimate and GpuEstimate
// add up their time. It allocates nothing. Amounts are in chunks, and need not be whole.
#pragma once

#include "plan/planner.h"

namespace tutti::plan {

// What the busiest rank does in a phase.
struct Phase {
  double times = 1;
  double sends = 1;
  double receives = 1;
  double chunks = 1;        // In each message.
  double reduced = 0;       // Chunks that it combines into a sum,
  double copied = 0;        // and that it moves within its own memory.
  double remote = 0;        // The share of its messages that cross hosts.
  double sharers = 1;       // The ranks of its host that use the network as much.
  double ranks = 0;         // The ranks of the group that are as busy. 0 means all.
  double remote_peers = 0;  // Among which its messages across hosts are shared. 0 means one for each.
  double converted = 0;     // Chunks that it encodes or decodes.
};

class Estimate {
 public:
  virtual ~Estimate() = default;

  const Collective collective;
  const Operator op;
  const Shape& shape;
  const int size;
  const int hosts;
  const double per_host;    // On the fullest host.
  const double call_bytes;  // These two are the query's.
  const double wire_share;

  // Comes before the phases, since it sets the number of passes.
  void needs(double scratch_chunks, int chunk_count = 1);
  // The further scratch of a round that takes so many chunks by recv_reduce: a user operator must receive them first.
  double landing(double chunks) const { return op == Operator::built_in ? 0 : chunks; }
  // Sets the pipeline depth that suits a path of `stages` hops, and returns it. Comes before needs().
  // So many `paths` share the buffer, each over links of its own between hosts.
  virtual int pipeline(int stages, int paths) = 0;
  void add(const Phase& phase) { add(phase, false); }
  // The same for rounds whose messages over the network follow earlier ones closely, and so hide their latency.
  void add_streamed(const Phase& phase) { add(phase, true); }
  // The same three for a reduction by the network. The first sets the number of rails, and returns it.
  int use_rails();
  virtual int pipeline_around_network(int local_hops) = 0;
  virtual void add_network_reduction(double times, double chunks) = 0;
  // Declares flows that fill a link: a host keeps to the same few peers, or to one at a time. Comes before the phases.
  void keeps_its_flows() { keeps_its_flows_ = true; }
  // Declares that a rank talks to no other host but through its own place there. Comes before the phases.
  void stays_on_rails() { stays_on_rails_ = true; }
  // Declares the most peers that any rank talks to.
  void opens_links(int peers) { peers_ = peers; }
  // Declares the steps of the longest plan, where they are not the messages of the phases. Comes after those.
  void takes_steps(double steps) { steps_ = steps; }
  // Sets the peers in a round of pairwise, and returns them. `wanted` suits even blocks on the host.
  virtual int peers_at_once(int wanted) = 0;

  // Values for Phase::remote: among all of a rank's peers, for a peer at a distance, and for a path over all ranks.
  double remote_share() const { return (size - static_cast<double>(size) / hosts) / (size - 1); }
  double remote_at(int distance) const;
  // The runs that the blocks of so many neighbouring hosts make, not counting a wrap.
  double runs_of_hosts(double count) const;
  double any_remote() const { return hosts > 1 ? 1 : 0; }

 protected:
  Estimate(Algorithm algorithm, const Query& query, const Shape& group_shape, const InNetwork& in_network);

  // What the length of a chunk is a multiple of, where scratch memory is short.
  size_t chunk_unit_bytes() const { return choice_.algorithm == Algorithm::compressed ? compressed_unit_bytes : 64; }
  int choose_depth(double round_ns, double filling_ns);
  Choice choice_taking(double ns) const;

  const Query& query_;
  const InNetwork& in_network_;
  Choice choice_;
  bool keeps_its_flows_ = false;
  bool stays_on_rails_ = false;
  double scratch_chunks_ = 0;
  int peers_ = 0;

 private:
  // Learns the plan's chunks, once scratch_chunks_ is known.
  virtual void cut(int chunk_count) = 0;
  virtual void price(const Phase& phase, bool is_streamed) = 0;
  void add(const Phase& phase, bool is_streamed);

  double steps_ = 0;
};

}  // namespace tutti::plan
