#include "engine/gpu/plan_calls.h"

#include "call/wire_format.h"
#include "engine/gpu/fused_call.h"
#include "engine/gpu/outputs.h"
#include "engine/gpu/plan_program.h"

namespace tutti {

using namespace kernels::gpu;

namespace {

// Each root has its own plan, so a large group could collect many.
constexpr size_t most_programs = 256;

size_t shared_bytes_of(const Call& call) {
  return (call.has_private_counts() ? 0 : call.longest_count()) * type_bytes(call.type);
}

}  // namespace

void PlanCalls::allocate_scratch() {
  std::call_once(has_scratch_, [&] {
    const auto scratch =
        std::make_shared<device::DeviceMemory>(memory_.device, plan_device_bytes, device::DeviceMemory::Use::own);
    memory_.keep(scratch);
    scratch_ = scratch->data();
  });
}

tutti_wire_t PlanCalls::wire_for(const Call& call) const {
  return call.reduction.wire_for(call.type, communicator_.services().planning.wire);
}

// An exact average of integers needs all its operands at hand, as a reproducible call does.
plan::GpuChoice PlanCalls::choose(const Call& call) const {
  const Planning& planning = communicator_.services().planning;
  return plan::choose_for_gpu({.collective = call.collective(),
                               .bytes = shared_bytes_of(call),
                               .uneven = call.is_uneven(),
                               .reproducible = planning.reproducible || call.averages_integers(),
                               .forced = planning.forced_algorithm,
                               .network_reduces = has_operator(terms_.network_operators, call),
                               .wire_share = wire_share(wire_for(call), call.type)},
                              terms_.shape, terms_.machine);
}

Launch PlanCalls::describe(const Call& call, const CallBuffers& buffers) {
  allocate_scratch();
  const plan::GpuChoice chosen = choose(call);
  const std::shared_ptr<const Compiled> compiled = find_program(call, chosen.choice);
  Launch launch{{.kernel = Kernel::plan,
                 .plan = {
                     .group = memory_.view(),
                     .order = {.stamp = stamp_of(signature_of(call, {}))},
                     .queues = routes_.queue_view(),
                     .program = compiled->program,
                     .windows = {.total_bytes = call.longest_count() * type_bytes(call.type),
                                 .window_bytes = chosen.window_bytes,
                                 .blocks = chosen.blocks,
                                 .chunk_count = call.is_elementwise() ? compiled->chunk_count : 1,
                                 .element_shift = static_cast<uint32_t>(std::countr_zero(type_bytes(call.type))),
                                 .stagger_bytes = chosen.stagger_bytes,
                                 .chunk_mask = plan::chunk_mask_of(chosen)},
                     .network_steps = compiled->network_steps,
                     .in = reinterpret_cast<const uint8_t*>(call.in),
                     .out = reinterpret_cast<uint8_t*>(call.out),
                     .count = call.count,
                     .workbenches = reinterpret_cast<Workbench*>(scratch_ + plan::gpu_scratch_bytes),
                     .scratch = reinterpret_cast<uint8_t*>(scratch_),
                     .scratch_stride = plan::gpu_scratch_bytes / chosen.blocks / 64 * 64,
                     .scratch_chunks = compiled->scratch_chunks,
                     .wire = wire_for(call),
                     .cuts_buffers = call.is_elementwise(),
                     .has_private_counts = call.has_private_counts(),
                     .scales = call.reduction.scales(),
                     .averages_integers = call.averages_integers(),
                     .type = call.type,
                     .op = call.reduction.combining_op(),
                     .scalar = scalar_of(call),
                 }}};
  PlanCall& argument = launch.argument.plan;
  while (launch.blocks < chosen.blocks && argument.windows.has(launch.blocks)) ++launch.blocks;
  launch.held.push_back(compiled);
  if (net::Transport* network = communicator_.services().gpu.network(); network && terms_.shape.host_count() > 1) {
    argument.in_registration = buffers.registration_of(input_side, *network, launch.held);
    argument.out_registration = buffers.registration_of(output_side, *network, launch.held);
  }
  add_blocks(call, launch);
  return launch;
}

// An uneven call brings a table of its blocks and outputs.
void PlanCalls::add_blocks(const Call& call, Launch& launch) const {
  PlanCall& argument = launch.argument.plan;
  const Membership& group = communicator_.group();
  if (call.in_blocks.empty() && call.out_blocks.empty()) {
    find_float_outputs(call, group.rank, group.size(), argument.few_outputs);
    argument.output_count = std::size(argument.few_outputs);
    return;
  }
  static_assert(sizeof(Block) == sizeof(Extent));
  const FloatOutputs outputs = float_outputs_of(call, group.rank, group.size());
  const auto table = std::make_shared<device::PinnedMemory>(
      memory_.device,
      (call.in_blocks.size() + call.out_blocks.size()) * sizeof(Extent) + outputs.size() * sizeof(FloatOutput));
  launch.held.push_back(table);
  size_t used = 0;
  const auto put = [&]<typename Row>(const Row*& place, const auto& rows) {
    if (rows.empty()) return;
    std::memcpy(table->for_host() + used, rows.data(), rows.size() * sizeof(Row));
    place = reinterpret_cast<const Row*>(table->for_device() + used);
    used += rows.size() * sizeof(Row);
  };
  put(argument.in_extents, call.in_blocks);
  put(argument.out_extents, call.out_blocks);
  put(argument.outputs, outputs);
  argument.output_count = static_cast<uint32_t>(outputs.size());
}

std::shared_ptr<const PlanCalls::Compiled> PlanCalls::find_program(const Call& call, const plan::Choice& choice) {
  const Key key(call.collective(), choice.algorithm, choice.pipeline_depth, choice.scratch_chunks, call.root,
                call.in_place);
  const std::lock_guard lock(mutex_);
  if (const auto found = programs_.find(key); found != programs_.end()) return found->second;
  if (programs_.size() == most_programs) programs_.clear();
  communicator_.services().log.write(Level::debug, Subsystem::plan, "{} of {} bytes on group \"{}\" uses {}.",
                                     name_of(call.kind), shared_bytes_of(call), lane_name_of(communicator_.group()),
                                     plan::name(choice.algorithm));
  return programs_.emplace(key, compile(call, choice)).first->second;
}

std::shared_ptr<const PlanCalls::Compiled> PlanCalls::compile(const Call& call, const plan::Choice& choice) const {
  const int rank = communicator_.group().rank;
  const auto flow_to = [&](int peer) {
    return Flow{.route = routes_.route_to(peer, false),
                .uses_buffers_in_place =
                    peer == rank ? terms_.network_takes_device_memory : proxy_.memory().is_on_device(peer)};
  };
  PlanProgram tables;
  // The network does not compare the ranks' calls, so a barrier does that first.
  if (choice.algorithm == plan::Algorithm::in_network) {
    constexpr plan::Collective barrier = plan::Collective::barrier;
    const plan::Choice check = plan::choose_for_gpu({.collective = barrier}, terms_.shape, terms_.machine).choice;
    tables.append(plan::build(barrier, check, terms_.shape, {rank}), barrier, {rank}, flow_to);
  }
  const plan::Role role{rank, call.root, call.in_place};
  const plan::Plan plan = plan::build(call.collective(), choice, terms_.shape, role);
  for (const plan::Step& step : plan.steps) {
    if (step.action != plan::Action::reduce || step.operand_count <= max_operands) continue;
    fail(TUTTI_ERROR_ARGUMENT,
         "a GPU combines at most {} ranks in one step, not {}. Unset TUTTI_REPRODUCIBLE and TUTTI_ALGO, and average "
         "integers as a sum.",
         max_operands, step.operand_count);
  }
  tables.append(plan, call.collective(), role, flow_to);

  Program program = tables.lay_out(static_cast<uint32_t>(tables.rounds.size()));
  const auto compiled =
      std::make_shared<Compiled>(memory_.device, program.bytes + cursor_bytes(program, terms_.machine.most_blocks));
  tables.write(program, compiled->memory.for_host());
  program.data = reinterpret_cast<const uint8_t*>(compiled->memory.for_device());
  program.cursors = reinterpret_cast<Cursor*>(compiled->memory.for_device() + program.bytes);
  compiled->program = program;
  compiled->chunk_count = plan.chunk_count;
  compiled->scratch_chunks = plan.scratch_chunks;
  compiled->network_steps = tables.network_steps;
  return compiled;
}

}  // namespace tutti
