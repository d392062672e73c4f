#include "engine/plan_cache.h"

#include "health/call_text.h"

namespace tutti {
namespace {

// Each root has its own plan, so a large group could collect many.
constexpr size_t most_plans = 256;

plan::Shape shape_of(const Membership& group, const Mesh& mesh) {
  std::vector<int> islands, ring_places;
  islands.reserve(group.world_ranks.size());
  for (const int world_rank : group.world_ranks) islands.push_back(mesh.island_of(world_rank));
  for (const int world_rank : group.world_ranks) ring_places.push_back(mesh.ring_place_of(world_rank));
  return plan::Shape(islands, ring_places);
}

}  // namespace

PlanCache::PlanCache(const Services& services, const Membership& group)
    : services_(services), group_(group), shape_(shape_of(group, services.mesh)) {
  if (services.machine.in_network.rails > 0) network_operators.fill(UINT8_MAX);
}

Decision PlanCache::decide(const Call& call, const Request& request) {
  const PreparedPlan& prepared = prepare(call, request);
  return {&prepared, choose_path(call, prepared, shape_, services_.machine)};
}

const PreparedPlan& PlanCache::prepare(const Call& call, const Request& request) {
  plan::Query query{call.collective(),          request.bytes,          call.is_uneven(), services_.reproducible,
                    services_.forced_algorithm, request.network_reduces};
  if (!query.forced) query.forced = services_.tuning.find(query, shape_);
  const plan::Choice choice = plan::choose(query, shape_, services_.machine);
  const auto key = std::tuple(call.kind, choice.algorithm, choice.pipeline_depth, choice.scratch_chunks, request.root,
                              request.in_place);
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;

  if (plans_.size() == most_plans) {
    recent_ = {};
    plans_.clear();
  }
  services_.log.write(Level::debug, Subsystem::plan, "{} of {} bytes on group \"{}\" uses {}.", name_of(call.kind),
                      request.bytes, group_.name, plan::name(choice.algorithm));
  plan::Plan plan = plan::build(query.collective, choice, shape_, {group_.rank, request.root, request.in_place});
  uint32_t longest_run = 1;
  for (const plan::Step& step : plan.steps) longest_run = std::max(longest_run, step.run);
  return plans_.emplace(key, PreparedPlan{choice, std::move(plan), longest_run}).first->second;
}

}  // namespace tutti
