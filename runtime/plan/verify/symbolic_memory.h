// Every rank's buffers, holding expressions instead of bytes. Equal expressions have equal numbers.
#pragma once

#include <map>
#include <vector>

#include "plan/verify/schedule.h"

namespace tutti::plan {

class SymbolicMemory final : public Effects {
 public:
  explicit SymbolicMemory(const Subject& subject);

  void run_local(int rank, const Step& step) override;
  void deliver(int sender, const Step& send, int receiver, const Step& receive) override;
  void reduce_in_network(std::span<const Leader> leaders) override;
  void check_result() const override;

 private:
  using Value = int;  // An index into expressions_.
  static constexpr Value uninitialised = -1;

  // A chunk of some rank's input, or a reduction.
  struct Expression {
    uint32_t logical;
    uint32_t terms = 1;
    int rank = -1;
    const std::vector<Value>* operands = nullptr;
  };

  Value input_of(int rank, uint32_t index) const { return first_input_[rank] + static_cast<Value>(index); }
  // These take the chunk `offset` into the step's run.
  Value read(int rank, const Step& step, Chunk first, uint32_t offset) const;
  void write(int rank, const Step& step, uint32_t offset, Value value);
  void check_logical(int rank, const Step& step, uint32_t offset, Value value) const;

  void check_terms(int rank, const Step& step, Value value, uint32_t claimed) const;
  Value combine(int rank, const Step& step, std::vector<Value> operands);
  void check_moved(int rank, uint32_t index, Value value) const;
  void check_reduced(int rank, uint32_t index, Value value) const;
  void count_contributions(Value value, std::vector<int>& count_of_rank) const;

  const Subject& subject_;
  std::vector<Expression> expressions_;
  std::map<std::vector<Value>, Value> reduction_of_;
  std::vector<Value> first_input_;
  std::vector<std::vector<Value>> cells_;
};

}  // namespace tutti::plan
