// Every rank's input, and the right result, computed without communication.
//
// Inputs are small integers whose reductions are exact in any order, so results must be equal to the expectation.
// Only a floating-point average gets a tolerance, and a call that may be compressed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "call.h"

namespace tutti::bench {

class TestData {
 public:
  TestData(const Series& series, int ranks, bool may_be_compressed = false);

  // Writes this rank's input, and bytes that no result has into the rest of the output.
  void fill(const Call& call) const;
  // `result` is where the output of the call begins.
  size_t count_wrong(const Call& call, int root, const std::byte* result) const;

 private:
  // Values repeat, so that large buffers are filled and compared at the speed of memcpy. The period is prime, so
  // that a misplaced slice is still noticed.
  static constexpr size_t period_length = 4093;

  uint32_t input_value(int rank, size_t index) const;
  long double expected_value(int source_rank, int sources, size_t index) const;
  std::vector<std::byte> encode_period(int source_rank, int sources) const;
  size_t count_wrong(const Segment& segment, const std::byte* result) const;

  Series series_;
  int ranks_;
  size_t element_bytes_;
  uint32_t largest_;  // The type holds every integer up to this one.
  long double compression_error_ = 0;
};

}  // namespace tutti::bench
