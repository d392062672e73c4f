// Every rank's buffers, holding expressions instead of bytes. Only what has been written takes memory.
#pragma once

#include <array>
#include <vector>

#include "plan/verify/expressions.h"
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
  static constexpr int unwritten = -1;

  // One chunk of one rank's input, or a reduction over the same chunk of several.
  struct Value {
    int expression = unwritten;
    uint32_t logical : 30 = 0;
    uint32_t roundings : 2 = 0;  // To the wire format, of the term that has had the most.
    bool operator==(const Value&) const = default;
  };

  Value input_of(int rank, uint32_t index) const;
  Chunk name_of(int rank, Chunk chunk) const;
  Value held(int rank, Chunk chunk) const;
  // These take the chunk `offset` into the step's run.
  Value read(int rank, const Step& step, Chunk first, uint32_t offset) const;
  void write(int rank, const Step& step, uint32_t offset, Value value);
  void check_logical(int rank, const Step& step, uint32_t offset, Value value) const;

  void check_terms(int rank, const Step& step, Value value, uint32_t claimed) const;
  void check_rank_order(int rank, const Step& step, std::span<const Value> operands) const;
  Value combine(int rank, const Step& step, std::span<const Value> operands);
  void check_moved(int rank, uint32_t index, Value value) const;
  void check_reduced(int rank, uint32_t index, Value value) const;

  const Subject& subject_;
  Expressions expressions_;
  // By rank and buffer, under the names of name_of().
  std::vector<std::array<std::vector<Value>, buffer_count>> written_;
  // What combine() was last asked and answered. The chunks of a run mostly ask the same.
  std::vector<int> last_operands_;
  int last_sum_ = unwritten;
};

}  // namespace tutti::plan
