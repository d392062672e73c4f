#include "cpu/copy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace tutti::kernels {
namespace {

std::vector<uint8_t> counting_from(uint8_t first) {
  std::vector<uint8_t> bytes(5000);
  std::iota(bytes.begin(), bytes.end(), first);
  return bytes;
}

TEST(Copies, MoveTheirBytesAndNoOthersAtAnyAlignment) {
  for (const size_t bytes : {0, 1, 63, 64, 65, 1024, 4099}) {
    for (const size_t offset : {0, 1, 16, 61}) {
      const std::vector<uint8_t> refill = counting_from(200);
      std::vector<uint8_t> to = counting_from(0), area = counting_from(100), right_to = to, right_area = area;
      std::copy_n(area.data() + 3, bytes, right_to.data() + offset);
      std::vector<uint8_t> copied = to, overwritten = to, streamed = to, plain = to, taken = to;
      overwrite(overwritten.data() + offset, area.data() + 3, bytes);
      write_past_caches(streamed.data() + offset, area.data() + 3, bytes);
      copy_few_pages(plain.data() + offset, area.data() + 3, bytes);
      copy_ahead(copied.data() + offset, area.data() + 3, bytes);
      relay(taken.data() + offset, area.data() + 3, nullptr, bytes);
      EXPECT_TRUE(copied == right_to && overwritten == right_to && streamed == right_to && plain == right_to &&
                  taken == right_to && area == right_area)
          << bytes << " at " << offset;

      std::copy_n(refill.data() + 7, bytes, right_area.data() + 3);
      std::vector<uint8_t> beside = counting_from(0), right_beside = beside;
      std::copy_n(refill.data() + 9, bytes, right_beside.data() + offset);
      relay(to.data() + offset, area.data() + 3, refill.data() + 7, bytes, {beside.data() + offset, refill.data() + 9});
      EXPECT_TRUE(to == right_to && area == right_area && beside == right_beside) << bytes << " at " << offset;
    }
  }
}

}  // namespace
}  // namespace tutti::kernels
