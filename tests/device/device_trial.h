// One collective call on random device buffers. Filling, calling and checking are separate, so that many calls can be
// in flight, and a graph can replay one on new data. Every member takes the same steps.
#pragma once

#include "gpu_job.h"
#include "runtime/exercise.h"

namespace tutti::test {

class DeviceTrial {
 public:
  DeviceTrial(GpuRank& gpu, const Exercise& call);

  void fill(uint64_t seed);
  tutti_result_t enqueue() const { return invoke(memory_, gpu_.stream); }

  // Both are empty if the buffers, and the guards around them, hold the right bits. The first suits results that do not
  // depend on the order of a reduction, or follow the fixed tree. The second makes the same call on host buffers.
  std::string compare_with_reference() const;
  std::string compare_with_host() const;

 private:
  // In elements.
  struct Blocks {
    std::vector<size_t> counts;
    std::vector<size_t> offsets;
    size_t extent = 0;
    size_t start = 0;  // In the trial's memory.
  };

  size_t count_between(int from, int to) const;
  Blocks lay_out(bool is_input) const;
  reference::Bytes scalar_of(int rank) const;
  reference::Bytes contribution(int from, int block, size_t count) const;
  reference::Bytes sum_of_words(int block, size_t count) const;
  reference::Bytes result(int block) const;
  void place(reference::Bytes& image, const Blocks& blocks, size_t block, const reference::Bytes& data) const;
  tutti_result_t invoke(uint8_t* memory, tutti_stream_t stream) const;
  tutti_result_t invoke(const void* in, void* out, tutti_op_t op, tutti_stream_t stream) const;
  std::string compare_with(const reference::Bytes& expected) const;

  GpuRank& gpu_;
  Exercise call_;
  size_t element_bytes_;
  bool is_uneven_;
  bool scatters_;  // The input has a block for each rank,
  bool gathers_;   // or the output has.
  bool only_root_sends_;
  bool has_input_;
  bool has_output_;
  Blocks in_;
  Blocks out_;
  uint64_t seed_ = 0;
  reference::Bytes before_;
  uint8_t* memory_;
};

enum class Against { reference, host };

// All the calls are in flight at once.
void expect_right(GpuRank& gpu, const std::vector<Exercise>& calls, Against against = Against::reference);

std::vector<Exercise> every_kind(const Rank& own, size_t count, bool in_place);
std::vector<Exercise> every_type_and_operator(Kind kind, size_t count);

}  // namespace tutti::test
