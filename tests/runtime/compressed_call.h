// One random call of a compressed sum or average, and the manual's promises about its results.
#pragma once

#include <string>
#include <vector>

#include "kernels/reference.h"

namespace tutti::test {

class CompressedCall {
 public:
  enum class Kind { all_reduce, reduce_scatter, reduce_scatter_v };

  // The seed chooses the kind, type, operator, wire format and values. The input has about `count` elements.
  CompressedCall(unsigned seed, int ranks, size_t count);

  const reference::Bytes& input_of(int rank) const { return inputs_[rank]; }
  // With a copy of the rank's input at `in`, and as much room at `out`, unless it is `in`. Gives where the result is.
  uint8_t* start(int rank, uint8_t* in, uint8_t* out, tutti_group_t group, tutti_stream_t stream) const;
  // Each rank fills in its own, which has the right length already.
  std::vector<reference::Bytes> results;

  // Empty if they are within the error bound of a float64 reference, the same on all ranks, and really rounded.
  std::string fault() const;

 private:
  std::string fault_in(int rank, bool& is_rounded) const;

  unsigned seed_;
  Kind kind_;
  tutti_type_t type_;
  tutti_op_t op_;
  tutti_wire_t wire_;
  size_t element_bytes_;
  std::vector<size_t> counts_, offsets_;  // Of each rank's result, in the input.
  std::vector<reference::Bytes> inputs_;
  std::vector<std::vector<float>> values_;
};

}  // namespace tutti::test
