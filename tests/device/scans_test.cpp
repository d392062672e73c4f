// Scans on GPU streams, and the refusal of user operators there.
#include "gpu_job.h"

namespace tutti::test {
namespace {

ON_EVERY_BACKEND(GpuScans);

// The sum of the inputs of the ranks from `first` to before `end`.
std::vector<uint32_t> sum_of_scan_inputs(int first, int end, size_t count) {
  std::vector<uint32_t> sums(count);
  for (int rank = first; rank < end; ++rank) {
    std::mt19937 random(rank + 1);
    for (uint32_t& sum : sums) sum += random();
  }
  return sums;
}

void expect_gpu_scan_right(GpuRank& gpu, size_t count, bool is_exclusive, bool in_place) {
  const std::vector<uint32_t> own = sum_of_scan_inputs(gpu.rank, gpu.rank + 1, count), blank(count, 7);
  uint32_t* in = gpu.upload(own);
  uint32_t* out = in_place ? in : gpu.upload(blank);
  EXPECT_OK((is_exclusive ? tutti_exclusive_scan : tutti_scan)(in, out, count, TUTTI_UINT32, TUTTI_SUM, gpu.world,
                                                               gpu.stream));
  EXPECT_OK(tutti_stream_wait(gpu.stream));
  const int terms = gpu.rank + (is_exclusive ? 0 : 1);
  const std::vector<uint32_t>& untouched = in_place ? own : blank;
  EXPECT_TRUE(gpu.download(out, count) == (terms == 0 ? untouched : sum_of_scan_inputs(0, terms, count)))
      << count << (is_exclusive ? " exclusive" : "") << (in_place ? " in place" : "");
  gpu.forget_buffers();
}

TEST_P(GpuScans, EveryAlgorithmIsRight) {
  for (const std::string algorithm : {"direct", "recursive_doubling", "ring"}) {
    for (const std::vector<int>& hosts : {std::vector{0, 0, 0}, std::vector{0, 1, 0}}) {
      SCOPED_TRACE(algorithm);
      run({.size = 3, .settings = {"TUTTI_ALGO=" + algorithm}, .hosts = hosts}, [](GpuRank& gpu) {
        for (const size_t count : {1, 1031, 70'001}) {
          for (const bool is_exclusive : {false, true})
            expect_gpu_scan_right(gpu, count, is_exclusive, (gpu.rank + count / 1000) % 2 == 0);
        }
      });
    }
  }
}

TEST_P(GpuScans, AndReductionsRefuseAUserOperator) {
  run({.size = 2}, [](GpuRank& gpu) {
    const tutti_combine_t never = [](const void*, const void*, void*, size_t, void*) { ADD_FAILURE(); };
    tutti_op_t op{};
    ASSERT_OK(tutti_op_create(never, nullptr, 1, 1, &op));
    int* data = gpu.upload(std::vector{1, 2});
    for (const auto call : {tutti_scan, tutti_all_reduce})
      EXPECT_ERROR(call(data, data, 2, TUTTI_INT32, op, gpu.world, gpu.stream), TUTTI_ERROR_ARGUMENT, "host");
    expect_gpu_scan_right(gpu, 5, false, true);
    EXPECT_OK(tutti_op_destroy(op));
  });
}

}  // namespace
}  // namespace tutti::test
