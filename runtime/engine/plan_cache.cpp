#include "engine/plan_cache.h"

#include "call/wire_format.h"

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

PlanCache::PlanCache(const Planning& rank_planning, const Log& log, const Membership& group, const Mesh& mesh)
    : planning(rank_planning), log_(log), group_(group), shape_(shape_of(group, mesh)) {
  if (planning.machine.in_network.rails > 0) network_operators_.fill(UINT8_MAX);
}

Decision PlanCache::decide(const Call& call, size_t count) {
  const size_t bytes = count * type_bytes(call.type);
  const PreparedPlan& prepared = prepare(call, bytes);
  const ExecutorRow& row = select_executor({.kind = call.kind,
                                            .bytes = bytes,
                                            .is_plain = call.reduction.is_plain(),
                                            .ranks = group_.size(),
                                            .shape = &shape_,
                                            .machine = &planning.machine,
                                            .choice = &prepared.choice,
                                            .plan = &prepared.plan});
  const auto pair =
      row.executor == Executor::short_messages && !call.averages_integers() ? prepared.pair : std::nullopt;
  if (row.executor != Executor::messages) {
    log_.write(Level::debug, Subsystem::plan, "{} of {} bytes runs as {}{}.", name_of(call.kind), bytes, row.name,
               pair ? ", with the shortcut for two ranks" : "");
  }
  const bool has_kernel = call.reduces() && !call.reduction.is_users();
  const bool compresses = prepared.choice.algorithm == plan::Algorithm::compressed;
  return {&prepared, compresses ? call.reduction.wire_for(call.type, planning.wire) : uncompressed, row.executor,
          has_kernel ? kernels::find_reduce(call.type, call.reduction.combining_op()) : nullptr, pair};
}

const PreparedPlan& PlanCache::prepare(const Call& call, size_t bytes) {
  const bool in_place = call.in_place && !call.reduction.scales();
  const plan::Query query{call.collective(),
                          bytes,
                          call.is_uneven(),
                          planning.reproducible,
                          planning.forced_algorithm,
                          has_operator(network_operators_, call),
                          call.reduction.for_planner(),
                          wire_share(call.reduction.wire_for(call.type, planning.wire), call.type)};
  const plan::Choice choice = planning.tuning.choose(query, shape_, planning.machine);
  const auto key = std::tuple(call.kind, choice.algorithm, choice.op, choice.pipeline_depth, choice.scratch_chunks,
                              call.root, in_place);
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;

  if (plans_.size() == most_plans) {
    recent_ = {};
    plans_.clear();
  }
  log_.write(Level::debug, Subsystem::plan, "{} of {} bytes on group \"{}\" uses {}.", name_of(call.kind), bytes,
             group_.name, plan::name(choice.algorithm));
  const auto build = [&](bool is_in_place) {
    return plan::build(query.collective, choice, shape_, {group_.rank, call.root, is_in_place});
  };
  PreparedPlan prepared{choice, build(in_place), std::nullopt};
  if (group_.size() == 2 && shape_.host_count() == 1)
    prepared.pair = in_place ? as_pair_exchange(build(false)) : as_pair_exchange(prepared.plan);
  return plans_.emplace(key, std::move(prepared)).first->second;
}

}  // namespace tutti
