#include "engine/plan_cache.h"

#include "health/call_text.h"

namespace tutti {
namespace {

// Each root has its own plan, so a large group could collect many.
constexpr size_t most_plans = 256;

plan::Shape shape_of(const Membership& group, const Mesh& mesh) {
  std::vector<int> shm_domains, ring_places;
  shm_domains.reserve(group.world_ranks.size());
  for (const int world_rank : group.world_ranks) shm_domains.push_back(mesh.shm_domain_of(world_rank));
  for (const int world_rank : group.world_ranks) ring_places.push_back(mesh.ring_place_of(world_rank));
  return plan::Shape(shm_domains, ring_places);
}

}  // namespace

PlanCache::PlanCache(const Services& services, const Membership& group)
    : services_(services), group_(group), shape_(shape_of(group, services.mesh)) {
  if (services.machine.in_network.rails > 0) network_operators_.fill(UINT8_MAX);
}

Decision PlanCache::decide(const Call& call, size_t count) {
  const PreparedPlan& prepared = prepare(call, count * type_bytes(call.type));
  const Path path = choose_path(call, prepared, shape_, services_.machine);
  if (path != Path::interpreter) {
    services_.log.write(Level::debug, Subsystem::plan, "{} of {} bytes runs {}.", name_of(call.kind),
                        count * type_bytes(call.type), path == Path::boards ? "on boards" : "as a short call");
  }
  return {&prepared, path, call.reduces() ? kernels::find_reduce(call.type, call.combining_op()) : nullptr};
}

const PreparedPlan& PlanCache::prepare(const Call& call, size_t bytes) {
  // The network goes by the type and operator in the signature.
  const bool network_reduces =
      call.op <= premul_sum && (network_operators_[static_cast<size_t>(call.type)] >> call.combining_op() & 1) != 0;
  const bool in_place = call.in_place && call.op != premul_sum;
  plan::Query query{call.collective(),          bytes,          call.is_uneven(), services_.reproducible,
                    services_.forced_algorithm, network_reduces};
  if (!query.forced) query.forced = services_.tuning.find(query, shape_);
  const plan::Choice choice = plan::choose(query, shape_, services_.machine);
  const auto key =
      std::tuple(call.kind, choice.algorithm, choice.pipeline_depth, choice.scratch_chunks, call.root, in_place);
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;

  if (plans_.size() == most_plans) {
    recent_ = {};
    plans_.clear();
  }
  services_.log.write(Level::debug, Subsystem::plan, "{} of {} bytes on group \"{}\" uses {}.", name_of(call.kind),
                      bytes, group_.name, plan::name(choice.algorithm));
  plan::Plan plan = plan::build(query.collective, choice, shape_, {group_.rank, call.root, in_place});
  uint32_t longest_run = 1;
  for (const plan::Step& step : plan.steps) longest_run = std::max(longest_run, step.run);
  return plans_.emplace(key, PreparedPlan{choice, std::move(plan), longest_run}).first->second;
}

}  // namespace tutti
