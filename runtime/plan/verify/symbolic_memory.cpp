#include "plan/verify/symbolic_memory.h"

#include <algorithm>
#include <utility>

namespace tutti::plan {

using std::to_string;

SymbolicMemory::SymbolicMemory(const Subject& subject)
    : subject_(subject), expressions_(subject.size()), written_(subject.plans.size()) {}

SymbolicMemory::Value SymbolicMemory::input_of(int rank, uint32_t index) const {
  return {rank, has_single_input_block(subject_.collective()) ? static_cast<uint32_t>(rank) : index};
}

Chunk SymbolicMemory::name_of(int rank, Chunk chunk) const {
  if (!subject_.roles[rank].in_place) return chunk;
  return in_place_name(subject_.collective(), rank, chunk);
}

SymbolicMemory::Value SymbolicMemory::held(int rank, Chunk chunk) const {
  const Chunk name = name_of(rank, chunk);
  const std::vector<Value>& written = written_[rank][static_cast<size_t>(name.buffer)];
  if (name.index < written.size() && written[name.index].expression != unwritten) return written[name.index];
  // Untouched memory holds the chunk of the input that has the same name, if there is one.
  const Chunk original = input(has_single_input_block(subject_.collective()) ? 0 : static_cast<int>(name.index));
  const bool has_input = rank == subject_.root() || !only_root_has_input(subject_.collective());
  return has_input && name_of(rank, original) == name ? input_of(rank, original.index) : Value{};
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
    Value result = combine(rank, step, values);
    if (step.gives_wire() && ++result.roundings > 2) subject_.fail(rank, step, "rounds a term a third time");
    write(rank, step, offset, result);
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
      value = combine(receiver, receive, std::array{own, value});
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
    const Value sum = combine(leaders[0].rank, *leaders[0].step, values);
    for (const auto& [rank, step] : leaders) write(rank, *step, offset, sum);
  }
}

SymbolicMemory::Value SymbolicMemory::read(int rank, const Step& step, Chunk first, uint32_t offset) const {
  const Chunk chunk = first + static_cast<int>(offset);
  const Value value = held(rank, chunk);
  if (value.expression == unwritten) subject_.fail(rank, step, "reads uninitialised " + describe(chunk));
  if (chunk.buffer == Buffer::input && value != input_of(rank, chunk.index)) {
    subject_.fail(rank, step, "reads " + describe(chunk) + " after the output has overwritten it");
  }
  return value;
}

void SymbolicMemory::write(int rank, const Step& step, uint32_t offset, Value value) {
  check_logical(rank, step, offset, value);
  const Chunk name = name_of(rank, step.to);
  std::vector<Value>& written = written_[rank][static_cast<size_t>(name.buffer)];
  if (written.size() < name.index + step.run) {
    const bool is_scratch = name.buffer >= Buffer::scratch;
    written.resize(is_scratch ? subject_.chunks_in(rank, name.buffer)
                              : std::max(name.index + step.run, subject_.chunks_in(rank, Buffer::output)));
  }
  written[name.index + offset] = value;
}

void SymbolicMemory::check_logical(int rank, const Step& step, uint32_t offset, Value value) const {
  uint32_t logical = value.logical;
  if (subject_.collective() == Collective::all_to_all) {
    if (!subject_.query.uneven) return;
    // A block is known by its other end.
    if (value.expression != rank) logical = static_cast<uint32_t>(value.expression);
  }
  if (logical == step.logical + offset) return;
  subject_.fail(rank, step,
                "names logical chunk " + to_string(step.logical + offset) + ", but moves " + to_string(logical));
}

void SymbolicMemory::check_terms(int rank, const Step& step, Value value, uint32_t claimed) const {
  const uint32_t terms = expressions_.terms(value.expression);
  if (terms != claimed)
    subject_.fail(rank, step, "claims " + to_string(claimed) + " terms for an operand of " + to_string(terms));
}

// Every operand has passed this check itself, so it holds a rising range of ranks.
void SymbolicMemory::check_rank_order(int rank, const Step& step, std::span<const Value> operands) const {
  int next = expressions_.first_rank(operands[0].expression);
  for (const Value& operand : operands) {
    if (const int first = expressions_.first_rank(operand.expression); first != next) {
      subject_.fail(rank, step,
                    "breaks the rank order: it puts rank " + to_string(first) + " after rank " + to_string(next - 1));
    }
    next += static_cast<int>(expressions_.terms(operand.expression));
  }
}

SymbolicMemory::Value SymbolicMemory::combine(int rank, const Step& step, std::span<const Value> operands) {
  if (!reduces(subject_.collective())) subject_.fail(rank, step, "reduces in a collective that has no operator");
  if (subject_.query.op == Operator::user_ordered) check_rank_order(rank, step, operands);
  const uint32_t logical = operands[0].logical;
  uint32_t roundings = 0;
  bool is_repeat = operands.size() == last_operands_.size();
  last_operands_.resize(operands.size());
  // Built-in operators commute but do not associate, so only a pair has no order. A user's may commute in value and not
  // in bits, as a maximum of 0.0 and -0.0 does.
  const bool swaps = subject_.query.op == Operator::built_in && operands.size() == 2 &&
                     operands[0].expression > operands[1].expression;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Value operand = operands[swaps ? 1 - i : i];
    if (operand.logical != logical) subject_.fail(rank, step, "combines different logical chunks");
    roundings = std::max(roundings, uint32_t{operand.roundings});
    if (std::exchange(last_operands_[i], operand.expression) != operand.expression) is_repeat = false;
  }
  if (!is_repeat) last_sum_ = expressions_.combine(last_operands_);
  if (expressions_.terms(last_sum_) > subject_.plans.size())
    subject_.fail(rank, step, "makes a sum of more terms than there are ranks");
  return {last_sum_, logical, roundings};
}

void SymbolicMemory::check_result() const {
  for (int rank = 0; rank < subject_.size(); ++rank) {
    for (uint32_t index = 0, count = subject_.chunks_in(rank, Buffer::output); index < count; ++index) {
      const Chunk chunk{Buffer::output, index};
      const Value value = held(rank, chunk);
      if (value.expression == unwritten) subject_.fail(rank, "never writes " + describe(chunk));
      if (!reduces(subject_.collective())) {
        check_moved(rank, index, value);
      } else if (subject_.collective() != Collective::all_reduce || rank == 0) {
        check_reduced(rank, index, value);
      } else if (value != held(0, chunk)) {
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
  const uint32_t logical = has_single_output_block(subject_.collective()) ? static_cast<uint32_t>(rank) : index;
  if (value.logical != logical) fail("holding the wrong data, of logical chunk " + to_string(uint32_t{value.logical}));
  if (expressions_.is_input(value.expression)) fail("not coming from a reduction");
  const std::vector<int> count_of_rank = expressions_.contributions(value.expression);
  const int sources = contributors(subject_.collective(), rank, subject_.size());
  for (int source = 0; source < subject_.size(); ++source) {
    if (count_of_rank[source] == (source < sources ? 1 : 0)) continue;
    fail("holding rank " + to_string(source) + "'s contribution " + to_string(count_of_rank[source]) + " times");
  }
  if (!subject_.query.reproducible) return;
  int source = 0;
  for (const int operand : expressions_.operands(value.expression)) {
    if (operand != source++) fail("not reproducible: it must be one reduction over its inputs in rank order");
  }
}

}  // namespace tutti::plan
