// The checks that need only one rank's plan.
#include <algorithm>
#include <cmath>
#include <vector>

#include "plan/verify/subject.h"

namespace tutti::plan {
namespace {

using std::to_string;

class FormCheck {
 public:
  FormCheck(const Subject& subject, int rank)
      : subject_(subject), plan_(subject.plans[rank]), rank_(rank), uses_(subject.cell_count(rank)) {}

  void run() {
    check_totals();
    for (round_ = 0; round_ < plan_.round_ends.size(); ++round_) {
      for (const Step& step : steps_of_round(plan_, round_)) check_step(step);
    }
  }

 private:
  // The last use of a cell.
  struct Use {
    size_t round = SIZE_MAX;
    bool written = false;
  };

  void check_totals() const {
    const std::vector<uint32_t>& ends = plan_.round_ends;
    if (!std::is_sorted(ends.begin(), ends.end()) || (ends.empty() ? 0 : ends.back()) != plan_.steps.size()) {
      subject_.fail(rank_, "has rounds that do not cover its steps in order");
    }
    if (plan_.chunk_count == 0 || plan_.chunk_count != subject_.plans[0].chunk_count) {
      subject_.fail(rank_,
                    "has chunk_count " + to_string(plan_.chunk_count) + ", but it must be rank 0's, and above 0");
    }
    if (plan_.wire_chunks != 0 && subject_.query.wire_share == 0) subject_.fail(rank_, "compresses unasked");
    const uint32_t scratch_chunks =
        plan_.scratch_chunks + static_cast<uint32_t>(std::ceil(plan_.wire_chunks * subject_.query.wire_share));
    if (scratch_chunks > subject_.choice.scratch_chunks) {
      subject_.fail(rank_, "uses " + to_string(scratch_chunks) + " scratch chunks, but the choice allows " +
                               to_string(subject_.choice.scratch_chunks));
    }
  }

  void check_step(const Step& step) {
    if (has_peer(step) && (step.peer < 0 || step.peer >= subject_.size() || step.peer == rank_)) {
      subject_.fail(rank_, step, "has peer " + to_string(step.peer) + ", which is no other rank of the group");
    }
    if (subject_.collective() == Collective::barrier) {
      if (step.action == Action::send || step.action == Action::recv) return;
      subject_.fail(rank_, step, "works on data in a barrier");
    }
    if (step.run == 0) subject_.fail(rank_, step, "has an empty run");
    if (subject_.query.uneven) check_uneven(step);
    const bool reduces_in_transit = step.action == Action::recv_reduce || step.action == Action::network_reduce;
    if (reduces_in_transit && subject_.query.op != Operator::built_in)
      subject_.fail(rank_, step, "cannot apply a user operator, which only a reduce step does");

    const bool writes = step.action != Action::send;
    if (writes) {
      if (step.to.buffer == Buffer::input) subject_.fail(rank_, step, "writes " + describe(step.to));
      touch(step, step.to, true);
    }
    const auto read = [&](Chunk chunk) {
      check_bounds(step, chunk);
      // A step may replace its own operand, element for element.
      if (!writes || subject_.cell(rank_, chunk) != subject_.cell(rank_, step.to)) touch(step, chunk, false);
    };
    if (step.action == Action::reduce) {
      if (step.operand_count == 0 || size_t{step.first_operand} + step.operand_count > plan_.operands.size()) {
        subject_.fail(rank_, step, "has no operands, or some outside Plan::operands");
      }
      for (uint32_t i = 0; i < step.operand_count; ++i) read(plan_.operands[step.first_operand + i].chunk);
    } else if (step.action != Action::recv) {
      read(step.from);
    }
    check_wire(step);
  }

  void check_wire(const Step& step) const {
    const bool is_reduce = step.action == Action::reduce;
    const uint32_t wire_operands = is_reduce ? plan_.wire_operands(step) : 0;
    if (!step.gives_wire() && step.from.buffer != Buffer::wire && wire_operands == 0) return;
    if (step.run != 1 || (!is_reduce && step.action != Action::send && step.action != Action::recv))
      subject_.fail(rank_, step, "uses wire chunks, which are only sent, received or reduced, one at a time");
    for (uint32_t i = 1; i <= wire_operands; ++i) {
      if (plan_.operands[step.first_operand + step.operand_count - i].chunk.buffer != Buffer::wire)
        subject_.fail(rank_, step, "has a wire operand before a plain one");
    }
  }

  void check_uneven(const Step& step) const {
    if (step.run != 1) subject_.fail(rank_, step, "moves a run of blocks in an uneven call");
    // Only the two ends know a block's length, so nobody can forward it.
    const bool with_root = only_root_has_input(subject_.collective()) || only_root_has_output(subject_.collective());
    if (!has_peer(step) || (!with_root && subject_.collective() != Collective::all_to_all)) return;
    const int block = with_root && rank_ != subject_.root() ? rank_ : step.peer;
    const bool skips_root = with_root && rank_ != subject_.root() && step.peer != subject_.root();
    if (skips_root || step.logical != static_cast<uint32_t>(block)) {
      subject_.fail(rank_, step, "moves a block whose length only other ranks know");
    }
  }

  void check_bounds(const Step& step, Chunk first) const {
    const uint32_t chunks = subject_.chunks_in(rank_, first.buffer);
    if (size_t{first.index} + step.run <= chunks) return;
    subject_.fail(rank_, step,
                  "is out of bounds: it takes " + to_string(step.run) + " from " + describe(first) +
                      " on, in a buffer of " + to_string(chunks));
  }

  void touch(const Step& step, Chunk first, bool writes) {
    check_bounds(step, first);
    const uint32_t first_cell = subject_.cell(rank_, first);
    for (uint32_t i = 0; i < step.run; ++i) {
      Use& use = uses_[first_cell + i];
      if (use.round == round_ && (writes || use.written)) {
        subject_.fail(rank_, step, "conflicts within its round over " + describe(first + static_cast<int>(i)));
      }
      use = {round_, writes};
    }
  }

  const Subject& subject_;
  const Plan& plan_;
  const int rank_;
  std::vector<Use> uses_;
  size_t round_ = 0;
};

}  // namespace

void check_form(const Subject& subject, int rank) { FormCheck(subject, rank).run(); }

}  // namespace tutti::plan
