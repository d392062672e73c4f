// What the tests of the emulated device itself share.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <future>
#include <thread>
#include <vector>

#include "device/module_table.h"
#include "emulated_probe.h"
#include "test_driver.h"

extern "C" const tutti::device::ModuleTable tutti_device_module;
extern "C" const tutti::test::TestDriver tutti_test_driver;
extern "C" const tutti::test::EmulatedProbe tutti_test_probe;

namespace tutti::test {

inline const device::ModuleTable& table = tutti_device_module;
inline const TestDriver& driver = tutti_test_driver;
inline const EmulatedProbe& probe = tutti_test_probe;

// What must not happen gets this long to.
inline constexpr std::chrono::milliseconds a_while{20};

inline device::Gpu open_gpu(int ordinal) {
  device::Gpu gpu;
  table.select(ordinal);
  table.open(&gpu);
  return gpu;
}

class EmulatorTest : public testing::Test {
 protected:
  EmulatorTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

}  // namespace tutti::test
