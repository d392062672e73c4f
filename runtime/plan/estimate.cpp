#include "plan/estimate.h"

#include <algorithm>

#include "plan/layout.h"

namespace tutti::plan {

Estimate::Estimate(Algorithm algorithm, const Query& query, const Shape& group_shape, const InNetwork& in_network)
    : collective(query.collective),
      op(reduces(collective) ? query.op : Operator::built_in),
      shape(group_shape),
      size(group_shape.size()),
      hosts(group_shape.host_count()),
      per_host(group_shape.most_on_a_host()),
      call_bytes(static_cast<double>(query.bytes)),
      wire_share(query.wire_share),
      query_(query),
      in_network_(in_network),
      choice_{.algorithm = algorithm, .op = op} {}

void Estimate::needs(double scratch_chunks, int chunk_count) {
  scratch_chunks_ = scratch_chunks;
  cut(chunk_count);
}

void Estimate::add(const Phase& phase, bool is_streamed) {
  if (phase.times <= 0 || phase.sends + phase.receives <= 0) return;
  price(phase, is_streamed);
  steps_ += phase.times * (phase.sends + phase.receives);
}

// (depth + stages - 1) * (round + transfer / depth) is least where depth^2 = (stages - 1) * transfer / round.
// Powers of two keep the number of cached plans small.
int Estimate::choose_depth(double round_ns, double filling_ns) {
  constexpr int max_pipeline_depth = 64;
  int depth = 1;
  while (depth < max_pipeline_depth && 2 * depth * depth * round_ns < filling_ns) depth *= 2;
  choice_.pipeline_depth = static_cast<uint32_t>(depth);
  return depth;
}

int Estimate::use_rails() {
  choice_.rails = static_cast<uint32_t>(std::min(in_network_.rails, shape.fewest_on_a_host()));
  return static_cast<int>(choice_.rails);
}

double Estimate::remote_at(int distance) const {
  if (hosts == 1) return 0;
  const int ranks = shape.most_on_a_host();
  const bool aligned = shape.consecutive() && shape.fewest_on_a_host() == ranks && ranks % (2 * distance) == 0;
  return aligned ? 0 : 1;
}

double Estimate::runs_of_hosts(double count) const {
  return shape.consecutive() ? 1 : std::min(count * per_host, per_host + shape.jumps() * count / hosts);
}

Choice Estimate::choice_taking(double ns) const {
  Choice choice = choice_;
  choice.scratch_chunks = static_cast<uint32_t>(scratch_chunks_);
  choice.steps = static_cast<uint32_t>(steps_);
  choice.predicted_ns = ns;
  return choice;
}

}  // namespace tutti::plan
