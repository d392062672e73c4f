#include "plan/verify/symbolic_memory.h"

#include <utility>

namespace tutti::plan {

using std::to_string;

SymbolicMemory::SymbolicMemory(const Subject& subject) : subject_(subject) {
  for (int rank = 0; rank < subject.size(); ++rank) {
    first_input_.push_back(static_cast<Value>(expressions_.size()));
    cells_.emplace_back(subject.cell_count(rank), uninitialised);
    for (uint32_t index = 0, count = subject.chunks_in(rank, Buffer::input); index < count; ++index) {
      const uint32_t logical = has_single_input_block(subject.collective()) ? static_cast<uint32_t>(rank) : index;
      expressions_.push_back({.logical = logical, .rank = rank});
      cells_[rank][subject.cell(rank, {Buffer::input, index})] = input_of(rank, index);
    }
  }
}

void SymbolicMemory::run_local(int rank, const Step& step) {
  for (uint32_t offset = 0; offset < step.run; ++offset) {
    if (step.action == Action::copy) {
      write(rank, step, offset, read(rank, step, step.from, offset));
      continue;
    }
    std::vector<Value> values;
    values.reserve(step.operand_count);
    for (const Operand& operand :
         std::span(subject_.plans[rank].operands).subspan(step.first_operand, step.operand_count)) {
      values.push_back(read(rank, step, operand.chunk, offset));
      check_terms(rank, step, values.back(), operand.terms);
    }
    write(rank, step, offset, combine(rank, step, std::move(values)));
  }
}

void SymbolicMemory::deliver(int sender, const Step& send, int receiver, const Step& receive) {
  for (uint32_t offset = 0; offset < send.run; ++offset) {
    Value value = read(sender, send, send.from, offset);
    check_logical(sender, send, offset, value);
    if (receive.action == Action::recv_reduce) {
      const Value own = read(receiver, receive, receive.from, offset);
      check_terms(receiver, receive, own, receive.from_terms);
      check_terms(receiver, receive, value, receive.peer_terms);
      value = combine(receiver, receive, {own, value});
    }
    write(receiver, receive, offset, value);
  }
}

void SymbolicMemory::reduce_in_network(std::span<const Leader> leaders) {
  for (uint32_t offset = 0; offset < leaders[0].step->run; ++offset) {
    std::vector<Value> values;
    values.reserve(leaders.size());
    for (const auto& [rank, step] : leaders) {
      values.push_back(read(rank, *step, step->from, offset));
      check_terms(rank, *step, values.back(), step->from_terms);
    }
    const Value sum = combine(leaders[0].rank, *leaders[0].step, std::move(values));
    for (const auto& [rank, step] : leaders) write(rank, *step, offset, sum);
  }
}

SymbolicMemory::Value SymbolicMemory::read(int rank, const Step& step, Chunk first, uint32_t offset) const {
  const Chunk chunk{first.buffer, first.index + offset};
  const Value value = cells_[rank][subject_.cell(rank, chunk)];
  if (value == uninitialised) subject_.fail(rank, step, "reads uninitialised " + describe(chunk));
  if (chunk.buffer == Buffer::input && value != input_of(rank, chunk.index)) {
    subject_.fail(rank, step, "reads " + describe(chunk) + " after the output has overwritten it");
  }
  return value;
}

void SymbolicMemory::write(int rank, const Step& step, uint32_t offset, Value value) {
  check_logical(rank, step, offset, value);
  cells_[rank][subject_.cell(rank, step.to) + offset] = value;
}

void SymbolicMemory::check_logical(int rank, const Step& step, uint32_t offset, Value value) const {
  const Expression& held = expressions_[value];
  uint32_t logical = held.logical;
  if (subject_.collective() == Collective::all_to_all) {
    if (!subject_.query.uneven) return;
    // A block is known by its other end.
    if (held.rank != rank) logical = static_cast<uint32_t>(held.rank);
  }
  if (logical == step.logical + offset) return;
  subject_.fail(rank, step,
                "names logical chunk " + to_string(step.logical + offset) + ", but moves " + to_string(logical));
}

void SymbolicMemory::check_terms(int rank, const Step& step, Value value, uint32_t claimed) const {
  const uint32_t terms = expressions_[value].terms;
  if (terms != claimed)
    subject_.fail(rank, step, "claims " + to_string(claimed) + " terms for an operand of " + to_string(terms));
}

SymbolicMemory::Value SymbolicMemory::combine(int rank, const Step& step, std::vector<Value> operands) {
  if (!reduces(subject_.collective())) subject_.fail(rank, step, "reduces in a collective that has no operator");
  Expression sum{.logical = expressions_[operands[0]].logical, .terms = 0};
  for (const Value operand : operands) {
    if (expressions_[operand].logical != sum.logical) subject_.fail(rank, step, "combines different logical chunks");
    sum.terms += expressions_[operand].terms;
  }
  if (sum.terms > subject_.plans.size()) subject_.fail(rank, step, "makes a sum of more terms than there are ranks");
  // Operators commute but do not associate, so only a pair has no order.
  if (operands.size() == 2 && operands[0] > operands[1]) std::swap(operands[0], operands[1]);
  const auto [entry, is_new] = reduction_of_.try_emplace(std::move(operands), static_cast<Value>(expressions_.size()));
  sum.operands = &entry->first;
  if (is_new) expressions_.push_back(sum);
  return entry->second;
}

void SymbolicMemory::check_result() const {
  for (int rank = 0; rank < subject_.size(); ++rank) {
    for (uint32_t index = 0, count = subject_.chunks_in(rank, Buffer::output); index < count; ++index) {
      const Chunk chunk{Buffer::output, index};
      const Value value = cells_[rank][subject_.cell(rank, chunk)];
      if (value == uninitialised) subject_.fail(rank, "never writes " + describe(chunk));
      if (!reduces(subject_.collective())) {
        check_moved(rank, index, value);
      } else if (subject_.collective() != Collective::all_reduce || rank == 0) {
        check_reduced(rank, index, value);
      } else if (value != cells_[0][subject_.cell(0, chunk)]) {
        check_reduced(rank, index, value);
        subject_.fail(rank,
                      "may get other bits than rank 0 in " + describe(chunk) + ", which it reduces in another order");
      }
    }
  }
}

void SymbolicMemory::check_moved(int rank, uint32_t index, Value value) const {
  const Collective collective = subject_.collective();
  const int source = only_root_has_input(collective) ? subject_.root() : static_cast<int>(index);
  uint32_t source_index = static_cast<uint32_t>(rank);
  if (collective == Collective::broadcast) source_index = index;
  if (has_single_input_block(collective)) source_index = 0;
  if (value == input_of(source, source_index)) return;
  subject_.fail(rank, "ends with the wrong data in " + describe({Buffer::output, index}) + ", instead of rank " +
                          to_string(source) + "'s " + describe({Buffer::input, source_index}));
}

void SymbolicMemory::check_reduced(int rank, uint32_t index, Value value) const {
  const auto fail = [&](const std::string& what) {
    subject_.fail(rank, "ends with " + describe({Buffer::output, index}) + " " + what);
  };
  const Expression& result = expressions_[value];
  const uint32_t logical = has_single_output_block(subject_.collective()) ? static_cast<uint32_t>(rank) : index;
  if (result.logical != logical) fail("holding the wrong data, of logical chunk " + to_string(result.logical));
  if (result.operands == nullptr) fail("not coming from a reduction");
  std::vector<int> count_of_rank(subject_.size());
  count_contributions(value, count_of_rank);
  for (int source = 0; source < subject_.size(); ++source) {
    if (count_of_rank[source] == 1) continue;
    fail("holding rank " + to_string(source) + "'s contribution " + to_string(count_of_rank[source]) + " times");
  }
  if (!subject_.query.reproducible) return;
  for (size_t source = 0; source < result.operands->size(); ++source) {
    if ((*result.operands)[source] == input_of(static_cast<int>(source), logical)) continue;
    fail("not reproducible: it must be one reduction over all inputs in rank order");
  }
}

void SymbolicMemory::count_contributions(Value value, std::vector<int>& count_of_rank) const {
  const Expression& expression = expressions_[value];
  if (expression.operands == nullptr) {
    ++count_of_rank[expression.rank];
    return;
  }
  for (const Value operand : *expression.operands) count_contributions(operand, count_of_rank);
}

}  // namespace tutti::plan
