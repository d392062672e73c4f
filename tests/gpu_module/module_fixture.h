#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "device/module_table.h"
#include "mock_cuda.h"

extern "C" const tutti::device::ModuleTable tutti_device_module;

#define EXPECT_WORKS(call) EXPECT_STREQ((call), nullptr)

namespace tutti::test {

inline const device::ModuleTable& table = tutti_device_module;

// Each test runs during a capture in the global mode, on a thread with no context, and must leave both as they were.
class GpuModule : public testing::Test {
 protected:
  void SetUp() override {
    cuda = {};
    for (int ordinal = 0; ordinal < 3; ++ordinal) {
      EXPECT_WORKS(table.select(ordinal));
      EXPECT_WORKS(table.open(&gpus[ordinal]));
    }
    cuda.contexts.clear();
    cuda.begin_capture(&captured, &graph);
  }
  void TearDown() override {
    EXPECT_FALSE(cuda.is_capture_ruined);
    EXPECT_FALSE(cuda.is_mode_relaxed);
    EXPECT_TRUE(cuda.contexts.empty());
  }

  // Its failures fail the test.
  template <class Body>
  static void in_another_process(Body body) {
    EXPECT_EXIT((body(), std::_Exit(HasFailure() || cuda.is_capture_ruined)), testing::ExitedWithCode(0), "");
  }

  device::Gpu gpus[3];
  CUstream_st captured;
  CUgraph_st graph;
};

}  // namespace tutti::test
