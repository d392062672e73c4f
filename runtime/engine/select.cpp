#include "engine/select.h"

#include <algorithm>

#include "link/shm/layout.h"
#include "plan/boards.h"

namespace tutti {
namespace {

bool is_even(const Situation& call) { return !has(call.kind, CallTraits::shared_counts | CallTraits::private_counts); }

bool is_plain_on_one_host(const Situation& call) {
  return call.is_plain && is_even(call) && call.ranks > 1 && call.shape->host_count() == 1;
}

bool fits_boards(const Situation& call) {
  return is_plain_on_one_host(call) && plan::runs_on_boards({collective_of(call.kind), call.bytes},
                                                            call.choice->algorithm, *call.shape, *call.machine);
}

bool has_many_readers(const Situation& call) {
  const plan::Collective collective = collective_of(call.kind);
  return collective == plan::Collective::broadcast || (collective == plan::Collective::all_gather && call.ranks > 2);
}

bool is_short(const Situation& call) {
  // A rank with more scratch chunks might cut the call into passes.
  return is_plain_on_one_host(call) && call.plan->chunk_count == 1 &&
         call.bytes * call.choice->scratch_chunks <= plan::scratch_limit_bytes / 2 &&
         call.bytes * call.plan->scratch_chunks <= short_scratch_bytes &&
         std::all_of(call.plan->steps.begin(), call.plan->steps.end(),
                     [&](const plan::Step& step) { return call.bytes <= shm::most_short_bytes / step.run; });
}

constexpr ExecutorRow executor_table[] = {
    {Executor::local_kernel, "local_kernel", "one kernel, with no peer",
     [](const Situation& call) { return call.is_on_gpu && call.ranks == 1; }},
    {Executor::fused_kernel, "fused_kernel", "one kernel, which works in its peers' memory",
     [](const Situation& call) {
       return call.is_on_gpu && call.gpus_map_each_other && is_even(call) && !has(call.kind, CallTraits::prefix);
     }},
    {Executor::plan_kernel, "plan_kernel", "one kernel, which walks the plan",
     [](const Situation& call) { return call.is_on_gpu; }},
    {Executor::shared_board, "shared_board", "shared memory that its owner writes once and all read",
     [](const Situation& call) { return fits_boards(call) && has_many_readers(call); }},
    {Executor::relayed_boards, "relayed_boards", "areas of shared memory that pass back and forth between two ranks",
     fits_boards},
    {Executor::short_messages, "short_messages", "messages that go straight into shared memory", is_short},
    {Executor::messages, "messages", "the plan's messages, over any links", [](const Situation&) { return true; }},
};

}  // namespace

const ExecutorRow& select_executor(const Situation& situation) {
  return *std::find_if(std::begin(executor_table), std::end(executor_table),
                       [&](const ExecutorRow& row) { return row.applies(situation); });
}

}  // namespace tutti
