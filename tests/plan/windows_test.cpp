// How a GPU call's data is cut among blocks.
#include "gpu/windows.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace tutti::kernels::gpu {
namespace {

std::vector<size_t> lengths_of(const Windows& windows) {
  std::vector<size_t> lengths;
  for (size_t index = 0; windows.has(index); ++index) lengths.push_back(windows.at(index).bytes);
  return lengths;
}

TEST(Windows, AStaggerMovesPartOfEachFirstWindowToTheEnd) {
  Windows windows{.total_bytes = 2048, .window_bytes = 256, .blocks = 4, .chunk_count = 1, .stagger_bytes = 64};
  EXPECT_EQ(lengths_of(windows), (std::vector<size_t>{64, 128, 192, 256, 256, 256, 256, 256, 192, 128, 64}));
  windows.total_bytes = 900;
  EXPECT_EQ(lengths_of(windows), (std::vector<size_t>{64, 128, 192, 256, 192, 68}));
  windows.total_bytes = 0;
  EXPECT_EQ(lengths_of(windows), std::vector<size_t>{0});
}

TEST(Windows, TheyCoverTheDataOnceWithoutEmptyOnes) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 2000; ++trial) {
    const uint32_t blocks = 1 + random() % 32;
    const size_t lines = 1 + random() % 200;
    const Windows windows{.total_bytes = 1 + random() % (lines * 64 * blocks * 4),
                          .window_bytes = lines * 64,
                          .blocks = blocks,
                          .chunk_count = 1,
                          .stagger_bytes = random() % (lines / blocks + 1) * 64};
    size_t covered = 0, index = 0;
    for (; windows.has(index); ++index) {
      const Window window = windows.at(index);
      ASSERT_EQ(window.begin, covered) << trial;
      ASSERT_EQ(window.begin % 64, 0u) << trial;
      ASSERT_TRUE(window.bytes > 0 && window.bytes <= windows.window_bytes) << trial;
      covered += window.bytes;
    }
    ASSERT_EQ(covered, windows.total_bytes) << trial;
    // Every block asks for one more.
    for (uint32_t block = 0; block < blocks; ++block) ASSERT_FALSE(windows.has(index + block)) << trial;
  }
}

}  // namespace
}  // namespace tutti::kernels::gpu
