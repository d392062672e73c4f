// Writes one rank's plan. Steps join the current round until end_round(); scratch use is counted along the way.
#pragma once

#include <span>

#include "plan/layout.h"
#include "plan/planner.h"

namespace tutti::plan {

// Which of the collective's chunks a step moves.
struct Run {
  int first = 0;
  int count = 1;
};

class Builder {
 public:
  Builder(Collective built, const Choice& choice, const Shape& group_shape, const Role& role);

  const Collective collective;
  const Operator op;
  const Shape& shape;
  const int rank;
  const int size;
  const int root;
  const int pipeline_depth;
  const int rails;

  void cut_into(int chunk_count) { plan_.chunk_count = static_cast<uint32_t>(chunk_count); }

  void send(int peer, Chunk from, Run run = {});
  void recv(int peer, Chunk to, Run run = {});
  void recv_reduce(int peer, uint32_t peer_terms, Operand own, Chunk to, Run run = {});
  void network_reduce(int next_leader, Operand own, Chunk to, Run run);
  // Adds nothing where the data is already there, as in place.
  void copy(Chunk from, Chunk to, Run run = {});
  void reduce(std::span<const Operand> operands, Chunk to, Run run = {});
  // Moves a finished result. One rank's input passes through a reduction, since an operator may change even that.
  void deliver(Operand result, Chunk to, Run run = {});
  // Adds nothing after an empty round.
  void end_round();

  bool same_memory(Chunk a, Chunk b) const;
  // The rank `hops` further round the group. A negative number goes back.
  int ahead(int hops) const { return (rank + hops + size) % size; }

  Plan finish();

 private:
  void add(Step step, Run run);

  const bool in_place_;
  const size_t expected_steps_;
  Plan plan_;
};

}  // namespace tutti::plan
