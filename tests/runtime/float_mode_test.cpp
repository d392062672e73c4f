// Results are those of the default floating-point mode, whatever mode one rank's thread has, and that mode stays.
#include <cfenv>
#include <thread>

#include "kernels/reference.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

#if defined(__x86_64__)
uint64_t mode_bits() {
  uint16_t x87 = 0;
  asm volatile("fnstcw %0" : "=m"(x87));
  return uint64_t{x87} << 32 | (__builtin_ia32_stmxcsr() & 0xffc0);
}
void flush_to_zero() { __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); }
void shorten_long_double() {
  const uint16_t single_precision = 0x7f;
  asm volatile("fldcw %0" : : "m"(single_precision));
}
#else
uint64_t mode_bits() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void flush_to_zero() { asm volatile("msr fpcr, %0" : : "r"(mode_bits() | 1 << 24 | 1 << 19)); }
void shorten_long_double() {}
#endif

const std::function<void()> odd_modes[] = {flush_to_zero, shorten_long_double, [] { std::fesetround(FE_UPWARD); },
                                           [] { std::fesetround(FE_TOWARDZERO); },
                                           [] {
                                             std::feclearexcept(FE_ALL_EXCEPT);
                                             feenableexcept(FE_ALL_EXCEPT);
                                           }};

// Half of them are subnormal.
reference::Bytes awkward_elements(tutti_type_t type, size_t count, int rank) {
  std::mt19937_64 random(static_cast<uint64_t>(rank));
  reference::Bytes data = reference::random_elements(type, count, random);
  const size_t bytes = reference::element_bytes(type);
  for (size_t at = 0; at < data.size(); at += 2 * bytes) {
    std::fill_n(&data[at], bytes, 0);
    data[at] = static_cast<uint8_t>(1 + random() % 3);
  }
  return data;
}

TEST(FloatMode, ChangesNoResultAndIsLeftAsItWas) {
  run({}, [](const Rank& self) {
    for (tutti_type_t type = TUTTI_FLOAT16; type < TUTTI_TYPE_COUNT; ++type) {
      for (const size_t count : {3, 2001}) {
        const std::vector inputs{awkward_elements(type, count, 0), awkward_elements(type, count, 1)};
        for (tutti_op_t op = TUTTI_SUM; op <= TUTTI_AVG; ++op) {
          const reference::Bytes expected = reference::reduce(type, op, inputs);
          for (const auto& set_mode : odd_modes) {
            reference::Bytes data = inputs[static_cast<size_t>(self.rank)];
            if (self.rank == 1) set_mode();
            const uint64_t mode = mode_bits();
            // A stream's thread would inherit the mode.
            tutti_stream_t stream = nullptr;
            if (op == TUTTI_MAX) tutti_stream_create(&stream);
            tutti_result_t result = tutti_all_reduce(data.data(), data.data(), count, type, op, self.world, stream);
            if (stream != nullptr) result = tutti_stream_destroy(stream);
            const bool is_as_it_was = mode_bits() == mode;
            std::fesetenv(FE_DFL_ENV);
            ASSERT_OK(result);
            EXPECT_TRUE(is_as_it_was);
            EXPECT_EQ(reference::difference(type, data.data(), expected.data(), count), "")
                << reference::op_name(op) << " in mode " << &set_mode - odd_modes;
          }
        }
      }
    }
  });
}

}  // namespace
}  // namespace tutti::test
