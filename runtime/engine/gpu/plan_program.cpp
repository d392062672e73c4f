#include "engine/gpu/plan_program.h"

#include <algorithm>
#include <map>

#include "plan/layout.h"

namespace tutti {

using kernels::gpu::Flow;
using kernels::gpu::no_index;
using kernels::gpu::PlanStep;
using kernels::gpu::Round;

namespace {

// A value for each piece of a rank's memory, through whichever buffer a plan names it.
template <typename Value>
class ChunkTable {
 public:
  ChunkTable(plan::Collective collective, const plan::Role& role) : collective_(collective), role_(role) {}

  Value& operator[](plan::Chunk chunk) {
    if (role_.in_place) chunk = plan::in_place_name(collective_, role_.rank, chunk);
    std::vector<Value>& values = values_[static_cast<size_t>(chunk.buffer)];
    if (chunk.index >= values.size()) values.resize(chunk.index + 1);
    return values[chunk.index];
  }

 private:
  plan::Collective collective_;
  plan::Role role_;
  std::array<std::vector<Value>, plan::buffer_count> values_;
};

class PlanCompiler {
 public:
  PlanCompiler(PlanProgram& program, const plan::Plan& plan, plan::Collective collective, const plan::Role& role,
               const PlanProgram::FlowTo& flow_to)
      : program_(program),
        plan_(plan),
        collective_(collective),
        role_(role),
        flow_to_(flow_to),
        reduces_(plan::reduces(collective)),
        writes_(collective, role),
        placed_(plan.steps.size()) {}

  void run() {
    const size_t first_round = program_.rounds.size();
    for (size_t round = 0; round < plan_.round_ends.size(); ++round) add_round(round);
    if (!reduces_) return;
    const std::vector<bool> is_last_use = find_last_uses();
    for (size_t round = 0; round + 1 < plan_.round_ends.size(); ++round)
      find_forwarding(round, first_round + round, is_last_use);
  }

 private:
  struct Placed {
    uint32_t step;
    uint32_t flow;
  };

  uint32_t begin_of(size_t round) const { return round == 0 ? 0 : plan_.round_ends[round - 1]; }
  static bool is_local(const plan::Step& step) {
    return step.action == plan::Action::copy || step.action == plan::Action::reduce;
  }
  bool is_mapped(uint32_t flow) const { return program_.flows[flow].route.inboxes > kernels::gpu::proxy_route; }

  template <typename Visit>
  void for_each_read(const plan::Step& step, Visit visit) const {
    for (int further = 0; further < static_cast<int>(step.run); ++further) {
      if (step.action == plan::Action::reduce) {
        for (uint32_t i = 0; i < step.operand_count; ++i) visit(plan_.operands[step.first_operand + i].chunk + further);
      } else if (step.action != plan::Action::recv) {
        visit(step.from + further);
      }
    }
  }
  template <typename Visit>
  void for_each_write(const plan::Step& step, Visit visit) const {
    for (int further = 0; step.action != plan::Action::send && further < static_cast<int>(step.run); ++further)
      visit(step.to + further);
  }

  void add_round(size_t round) {
    // By peer and direction. The network counts as a send to the rank itself.
    std::map<std::pair<int, bool>, size_t> flow_of;
    std::vector<std::vector<uint32_t>> members;
    Round added{.first_flow = static_cast<uint32_t>(program_.flows.size())};
    for (uint32_t index = begin_of(round); index < plan_.round_ends[round]; ++index) {
      const plan::Step& step = plan_.steps[index];
      if (is_local(step)) continue;
      const bool is_in_network = step.action == plan::Action::network_reduce;
      const std::pair key(is_in_network ? role_.rank : step.peer, is_in_network || step.action == plan::Action::send);
      const auto [entry, is_new] = flow_of.try_emplace(key, members.size());
      if (is_new) {
        members.emplace_back();
        Flow& flow = program_.flows.emplace_back(flow_to_(key.first));
        flow.is_send = key.second;
        flow.is_in_network = is_in_network;
      }
      members[entry->second].push_back(index);
    }
    for (const std::vector<uint32_t>& indices : members) {
      const uint32_t flow = added.first_flow + added.flow_count++;
      program_.flows[flow].first_step = next_step();
      for (const uint32_t index : indices) add_step(index, flow);
      program_.flows[flow].end_step = next_step();
    }
    added.first_local = next_step();
    for (uint32_t index = begin_of(round); index < plan_.round_ends[round]; ++index) {
      if (is_local(plan_.steps[index])) add_step(index, no_index);
    }
    added.end_local = next_step();
    program_.rounds.push_back(added);
    for (uint32_t index = begin_of(round); reduces_ && index < plan_.round_ends[round]; ++index)
      for_each_write(plan_.steps[index], [&](plan::Chunk chunk) { ++writes_[chunk]; });
  }

  uint32_t next_step() const { return static_cast<uint32_t>(program_.steps.size()); }

  kernels::gpu::Chunk chunk_of(plan::Chunk chunk, bool is_read) {
    const bool is_raw = is_read && reduces_ && chunk.buffer != plan::Buffer::scratch && writes_[chunk] == 0;
    kernels::gpu::Chunk named{};
    named.buffer = static_cast<kernels::gpu::Buffer>(chunk.buffer);
    named.is_raw = is_raw ? 1 : 0;
    named.index = chunk.index;
    return named;
  }

  void add_step(uint32_t index, uint32_t flow) {
    const plan::Step& step = plan_.steps[index];
    placed_[index] = {next_step(), flow};
    PlanStep added{.action = static_cast<kernels::gpu::Action>(step.action),
                   .is_empty = collective_ == plan::Collective::barrier,
                   .from = chunk_of(step.from, step.action != plan::Action::recv),
                   .to = chunk_of(step.to, false),
                   .run = step.run,
                   .logical = step.logical,
                   .from_terms = step.from_terms,
                   .peer_terms = step.peer_terms,
                   .next_flow = no_index,
                   .flow_before = no_index};
    if (step.action == plan::Action::network_reduce) added.network_order = program_.network_steps++;
    if (step.action == plan::Action::reduce) {
      added.wire_operands = static_cast<uint16_t>(plan_.wire_operands(step));
      added.first_operand = static_cast<uint32_t>(program_.extras.size());
      for (uint32_t i = 0; i < step.operand_count; ++i) {
        const plan::Operand& operand = plan_.operands[step.first_operand + i];
        program_.extras.push_back({chunk_of(operand.chunk, true), operand.terms});
        if (program_.extras.back().chunk.is_raw) added.raw_operand = i;
      }
    }
    program_.steps.push_back(added);
  }

  // For each step, whether it is a send after which nothing needs what it sends. This goes backwards.
  std::vector<bool> find_last_uses() const {
    enum class Next : uint8_t { nothing, read, write };
    ChunkTable<Next> next(collective_, role_);
    ChunkTable<uint32_t> readers(collective_, role_);
    std::vector<bool> is_last_use(plan_.steps.size());
    for (size_t round = plan_.round_ends.size(); round-- > 0;) {
      const std::span steps(plan_.steps.data() + begin_of(round), plan_.round_ends[round] - begin_of(round));
      for (const plan::Step& step : steps) for_each_read(step, [&](plan::Chunk chunk) { ++readers[chunk]; });
      for (const plan::Step& step : steps) {
        bool is_last = step.action == plan::Action::send;
        for_each_read(step, [&](plan::Chunk chunk) {
          const bool is_dead =
              next[chunk] == Next::write || (next[chunk] == Next::nothing && chunk.buffer == plan::Buffer::scratch);
          is_last &= is_dead && readers[chunk] == 1;
        });
        is_last_use[&step - plan_.steps.data()] = is_last;
      }
      for (const plan::Step& step : steps) for_each_write(step, [&](plan::Chunk chunk) { next[chunk] = Next::write; });
      for (const plan::Step& step : steps) {
        for_each_read(step, [&](plan::Chunk chunk) {
          next[chunk] = Next::read;
          readers[chunk] = 0;
        });
      }
    }
    return is_last_use;
  }

  // At most one in a round.
  void find_forwarding(size_t round, size_t program_round, const std::vector<bool>& is_last_use) {
    for (uint32_t send = begin_of(round + 1); send < plan_.round_ends[round + 1]; ++send) {
      const plan::Step& onward = plan_.steps[send];
      const uint32_t next_flow = placed_[send].flow;
      if (!is_last_use[send] || !is_mapped(next_flow) || program_.flows[next_flow].first_step != placed_[send].step ||
          onward.from.buffer == plan::Buffer::input)
        continue;
      for (uint32_t index = begin_of(round); index < plan_.round_ends[round]; ++index) {
        const plan::Step& step = plan_.steps[index];
        if (step.action != plan::Action::recv_reduce || step.to != onward.from || step.run != onward.run ||
            step.logical != onward.logical || !is_mapped(placed_[index].flow))
          continue;
        PlanStep& fused = program_.steps[placed_[index].step];
        fused.next_flow = next_flow;
        fused.flow_before = find_send(program_.rounds[program_round], onward.peer);
        return;
      }
    }
  }

  uint32_t find_send(const Round& round, int peer) const {
    for (uint32_t index = round.first_flow; index < round.first_flow + round.flow_count; ++index) {
      if (program_.flows[index].is_send && program_.flows[index].route.peer == static_cast<uint32_t>(peer))
        return index;
    }
    return no_index;
  }

  PlanProgram& program_;
  const plan::Plan& plan_;
  plan::Collective collective_;
  plan::Role role_;
  const PlanProgram::FlowTo& flow_to_;
  bool reduces_;
  ChunkTable<uint32_t> writes_;  // In the rounds so far.
  std::vector<Placed> placed_;   // By the plan's steps.
};

static_assert(static_cast<int>(plan::Action::network_reduce) ==
                  static_cast<int>(kernels::gpu::Action::network_reduce) &&
              static_cast<int>(plan::Buffer::wire) == static_cast<int>(kernels::gpu::Buffer::wire));

}  // namespace

void PlanProgram::append(const plan::Plan& plan, plan::Collective collective, const plan::Role& role,
                         const FlowTo& flow_to) {
  PlanCompiler(*this, plan, collective, role, flow_to).run();
}

}  // namespace tutti
