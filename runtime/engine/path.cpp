#include "engine/path.h"

#include "engine/plan_cache.h"
#include "link/shm/layout.h"
#include "plan/boards.h"

namespace tutti {

Path choose_path(const Call& call, const PreparedPlan& prepared, const plan::Shape& shape,
                 const plan::Machine& machine) {
  if (shape.host_count() > 1 || shape.size() == 1 || call.is_uneven() || call.op == premul_sum)
    return Path::interpreter;
  const size_t bytes = call.count * type_bytes(call.type);
  if (plan::runs_on_boards({call.collective(), bytes}, prepared.choice.algorithm, shape, machine)) return Path::boards;
  // A rank with more scratch chunks might cut the call into passes.
  if (bytes * prepared.choice.scratch_chunks > plan::scratch_limit_bytes / 2) return Path::interpreter;
  const bool is_short = prepared.plan.chunk_count == 1 && bytes <= shm::inline_bytes / prepared.longest_run &&
                        bytes * prepared.plan.scratch_chunks <= short_scratch_bytes;
  return is_short ? Path::short_call : Path::interpreter;
}

}  // namespace tutti
