#include <algorithm>
#include <optional>
#include <thread>

#include "module_fixture.h"

namespace tutti::test {
namespace {

using Calls = std::vector<unsigned>;
using NodeKind = CUgraphNode_st::Kind;

// A call is known by its number of blocks.
class GpuOrder : public GpuModule {
 protected:
  void SetUp() override {
    GpuModule::SetUp();
    EXPECT_WORKS(table.create_order(gpus[1], &order));
  }
  void TearDown() override {
    table.destroy_order(gpus[1], order);
    EXPECT_TRUE(cuda.events.empty());
    GpuModule::TearDown();
  }

  void call(CUstream_st& stream, unsigned number) { EXPECT_WORKS(table.launch(gpus[1], &stream, number, {}, order)); }
  void other_kernel(CUstream_st& stream) { EXPECT_WORKS(table.launch(gpus[1], &stream, 99, {}, nullptr)); }
  Calls replayed() {
    cuda.end_capture(&captured);
    cuda.replay(graph, &a);
    call(b, 9);
    return cuda.serial_kernels();
  }
  size_t edges() const {
    size_t count = 0;
    for (const CUgraphNode_st& node : graph.nodes) count += node.after.size();
    return count;
  }

  device::Order* order = nullptr;
  CUstream_st a;
  CUstream_st b;
  CUstream_st branch;
};

TEST_F(GpuOrder, LeavesOtherLaunchesFree) {
  other_kernel(a);
  call(b, 1);
  EXPECT_EQ(cuda.serial_kernels(), Calls{});
}

TEST_F(GpuOrder, WaitsOnlyWhereTheStreamHasChanged) {
  for (const unsigned number : {1, 2, 3}) call(a, number);
  for (const unsigned number : {4, 5}) call(b, number);
  call(a, 6);
  EXPECT_EQ(cuda.serial_kernels(), (Calls{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(cuda.event_waits, 3);
}

TEST_F(GpuOrder, KnowsANewStreamWithAnOldHandle) {
  call(a, 1);
  a = {};
  call(a, 2);
  EXPECT_EQ(cuda.serial_kernels(), (Calls{1, 2}));
}

TEST_F(GpuOrder, HoldsAmongReplaysAndDirectLaunches) {
  call(b, 1);
  call(captured, 2);
  call(captured, 3);
  cuda.end_capture(&captured);
  cuda.replay(graph, &a);
  call(b, 4);
  cuda.replay(graph, &a);
  cuda.replay(graph, &branch);
  call(b, 5);
  EXPECT_EQ(cuda.serial_kernels(), (Calls{1, 2, 3, 4, 2, 3, 2, 3, 5}));
}

TEST_F(GpuOrder, KeepsAGraphAStraightLineWithOneWaitAndOneRecord) {
  for (unsigned number = 1; number <= 200; ++number) {
    if (number % 2 == 0) other_kernel(captured);
    call(captured, number);
  }
  EXPECT_EQ(graph.nodes.size(), 302);
  EXPECT_EQ(edges(), 301);
  EXPECT_EQ(graph.nodes.front().kind, NodeKind::wait);
  const auto record = std::find_if(graph.nodes.begin(), graph.nodes.end(),
                                   [](const CUgraphNode_st& node) { return node.kind == NodeKind::record; });
  ASSERT_NE(record, graph.nodes.end());
  EXPECT_EQ(record->after, std::set{&graph.nodes.back()});
}

TEST_F(GpuOrder, HoldsBetweenTheBranchesOfACapture) {
  cuda.begin_capture(&branch, &graph);
  call(captured, 1);
  call(branch, 2);
  captured.has_special_edge = true;
  call(captured, 3);
  call(branch, 4);
  EXPECT_EQ(replayed(), (Calls{1, 2, 3, 4, 9}));
}

TEST_F(GpuOrder, TellsABranchFromAnotherCapture) {
  CUgraph_st second;
  cuda.begin_capture(&branch, &graph);
  cuda.begin_capture(&a, &second);
  const auto id_of = [&](CUstream_st& stream) {
    uint64_t id = 0;
    EXPECT_WORKS(table.capture_id(gpus[1], &stream, &id));
    return id;
  };
  EXPECT_EQ(id_of(branch), id_of(captured));
  EXPECT_NE(id_of(a), id_of(captured));
  cuda.end_capture(&a);
}

TEST_F(GpuOrder, KeepsWhatABranchWaitedFor) {
  cuda.begin_capture(&branch, &graph);
  call(captured, 1);
  other_kernel(branch);
  call(branch, 2);
  EXPECT_EQ(graph.nodes.back().after.size(), 2);
}

TEST_F(GpuOrder, AddsNoEdgeThatTheProgramMade) {
  call(captured, 1);
  cuda.begin_capture(&branch, &graph);
  branch.frontier = captured.frontier;
  call(branch, 2);
  EXPECT_EQ(replayed(), (Calls{1, 2, 9}));
}

TEST_F(GpuOrder, TellsThePerThreadStreamsOfACaptureApart) {
  call(captured, 1);
  captured.frontier.clear();
  std::thread([&] { call(captured, 2); }).join();
  EXPECT_EQ(replayed(), (Calls{1, 2, 9}));
}

TEST_F(GpuOrder, ServesTwoOpenCaptures) {
  CUgraph_st second;
  cuda.begin_capture(&branch, &second);
  call(captured, 1);
  call(branch, 2);
  call(b, 3);
  call(captured, 4);
  call(branch, 5);
  cuda.end_capture(&branch);
  cuda.replay(second, &branch);
  EXPECT_EQ(replayed(), (Calls{3, 2, 5, 1, 4, 9}));
  EXPECT_EQ(graph.nodes.size(), 4);
}

TEST_F(GpuOrder, KnowsANewGraphWithAnOldHandleAndKeepsAnOpenOne) {
  call(captured, 1);
  std::optional<CUgraph_st> short_lived;
  for (const bool takes_objects : {true, false, true}) {
    cuda.graph_takes_objects = takes_objects;
    cuda.begin_capture(&branch, &short_lived.emplace());
    call(branch, 2);
    cuda.end_capture(&branch);
    EXPECT_EQ(short_lived->nodes.size(), 3);
  }
  call(captured, 3);
  EXPECT_EQ(graph.nodes.size(), 4);
}

}  // namespace
}  // namespace tutti::test
