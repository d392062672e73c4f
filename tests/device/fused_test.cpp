// The fused kernels, and groups of one.
#include "device_trial.h"

namespace tutti::test {
namespace {

ON_EVERY_BACKEND(GpuFused);
ON_EVERY_BACKEND(GpuAlone);

std::vector<Exercise> every_even_kind(const Rank& own, Exercise model) {
  std::vector<Exercise> calls;
  for (const Kind kind : all_kinds()) {
    if (kind >= Kind::all_gather_v) continue;
    model.kind = kind;
    model.root = static_cast<int>(kind) % own.size;
    calls.push_back(model);
    calls.back().premultiplied &= reduces(kind);
  }
  return calls;
}

// On each side of one shot's limit for any number of blocks, and long enough for several passes in one block.
TEST_P(GpuFused, EveryProtocolIsRightWithAnyMixOfBuffers) {
  for (const int registered_ranks : {0, 1, 3}) {
    SCOPED_TRACE(registered_ranks);
    run({.size = 3, .settings = {"TUTTI_GPU_BLOCKS=2"}}, [&](GpuRank& gpu) {
      gpu.share_arena(gpu.rank < registered_ranks);
      for (const size_t count : {512, 513, 2000}) {
        expect_right(gpu, every_even_kind(gpu, {.count = count, .in_place = gpu.rank == 1}));
        expect_right(gpu, every_even_kind(gpu, {.count = count, .in_place = gpu.rank != 1, .premultiplied = true}));
      }
      expect_right(gpu, every_even_kind(gpu, {.count = 70001, .in_place = gpu.rank != 0}));
    });
  }
}

TEST_P(GpuFused, EveryTypeFollowsTheFixedTreeAndHasTheHostsBits) {
  run({.size = 7, .settings = {"TUTTI_REPRODUCIBLE=1", "TUTTI_GPU_BLOCKS=1"}}, [](GpuRank& gpu) {
    std::vector<Exercise> calls = every_type_and_operator(Kind::all_reduce, 67);
    for (const tutti_type_t type : {TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT32}) {
      // With its guard, the input ends on a pack, so that the output and the staging memory are in step.
      for (const tutti_op_t op : {TUTTI_SUM, TUTTI_AVG}) calls.push_back({.count = 1205, .type = type, .op = op});
    }
    expect_right(gpu, calls);
    expect_right(gpu, {calls.end() - 6, calls.end()}, Against::host);
  });
}

TEST_P(GpuFused, IntegerAveragesAreRightFusedAndPlanned) {
  for (const Job& job : {Job{.size = 3}, Job{.size = 3, .hosts = {0, 0, 1}}}) {
    run(job, [](GpuRank& gpu) {
      std::vector<Exercise> calls;
      for (const Kind kind : {Kind::all_reduce, Kind::reduce, Kind::reduce_scatter, Kind::reduce_scatter_v}) {
        const bool in_place = gpu.rank == 1;
        calls.push_back({.kind = kind, .count = 2003, .type = TUTTI_INT8, .op = TUTTI_AVG, .in_place = in_place});
        calls.push_back({.kind = kind, .count = 67, .type = TUTTI_INT32, .op = TUTTI_WRAPPING_AVG});
        calls.push_back({.kind = kind, .count = 2003, .type = TUTTI_INT64, .op = TUTTI_AVG, .root = 1});
      }
      // More than one window.
      calls.push_back({.kind = Kind::reduce_scatter_v, .count = 70001, .type = TUTTI_UINT64, .op = TUTTI_AVG});
      expect_right(gpu, calls);
    });
  }
}

TEST_P(GpuFused, AScalarOnTheGpuIsReadWhenTheCallRuns) {
  for (const Job& job : {Job{.size = 1}, Job{}, Job{.settings = {"TUTTI_SHM=0"}}}) {
    run(job, [](GpuRank& gpu) {
      float* scalar = gpu.upload(std::vector{0.F});
      float* in = gpu.upload(std::vector(20000, 1.F));
      float* out = gpu.upload(std::vector(20001, 0.F));
      tutti_op_t op = TUTTI_SUM;
      ASSERT_OK(tutti_op_create_premul_sum_at(scalar, TUTTI_FLOAT32, &op));
      void* graph = gpu.capture([&] {
        EXPECT_OK(tutti_all_reduce(in, out, 1, TUTTI_FLOAT32, op, gpu.world, gpu.stream));
        EXPECT_OK(tutti_all_reduce(in, out + 1, 20000, TUTTI_FLOAT32, op, gpu.world, gpu.stream));
      });
      ASSERT_OK(tutti_op_destroy(op));
      for (const float factor : {2.F, 5.F}) {
        const float own = factor * static_cast<float>(gpu.rank + 1);
        gpu.driver.upload(gpu.native, scalar, &own, sizeof own);
        gpu.driver.launch_graph(graph, gpu.native);
        EXPECT_TRUE(gpu.download(out, 20001) == std::vector(20001, factor * (gpu.size == 1 ? 1.F : 3.F)));
      }
    });
  }
}

TEST_P(GpuFused, CallsOnTwoNativeStreamsKeepTheirOrder) {
  run({}, [](GpuRank& gpu) {
    int32_t* values = gpu.upload(std::vector(5000, 1));
    for (int round = 0; round < 20; ++round) {
      ASSERT_OK(tutti_stream_set_native(gpu.stream, (round + gpu.rank) % 3 == 0 ? gpu.other_native : gpu.native));
      ASSERT_OK(
          tutti_all_reduce(values, values, round % 2 == 0 ? 5000 : 1, TUTTI_INT32, TUTTI_SUM, gpu.world, gpu.stream));
    }
    ASSERT_OK(tutti_stream_set_native(gpu.stream, gpu.native));
    ASSERT_OK(tutti_barrier(gpu.world, gpu.stream));
    std::vector expected(5000, 1 << 10);
    expected[0] = 1 << 20;
    EXPECT_TRUE(gpu.download(values, 5000) == expected);
  });
}

TEST_P(GpuAlone, EveryKindTypeAndOperatorIsRight) {
  run({.size = 1}, [](GpuRank& gpu) {
    for (const size_t count : {0, 1, 100003}) {
      expect_right(gpu, every_kind(gpu, count, false));
      expect_right(gpu, every_kind(gpu, count, true));
    }
    expect_right(gpu, every_type_and_operator(Kind::all_reduce, 1021));
  });
}

}  // namespace
}  // namespace tutti::test
