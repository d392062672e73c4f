#include "test_data.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "element.h"

namespace tutti::bench {
namespace {

// As an element: NaN, -1 or the largest unsigned value.
constexpr int unwritten_byte = 0xff;

uint32_t scramble(uint64_t seed, uint64_t index) {
  uint64_t bits = (seed << 32 | index) * 0x9e3779b97f4a7c15U + 1;
  bits = (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9U;
  return static_cast<uint32_t>(bits >> 32);
}

uint64_t combine(tutti_op_t op, uint64_t left, uint64_t right) {
  switch (op) {
    case TUTTI_PROD:
      return left * right;
    case TUTTI_MIN:
      return std::min(left, right);
    case TUTTI_MAX:
      return std::max(left, right);
    case TUTTI_BAND:
      return left & right;
    case TUTTI_BOR:
      return left | right;
    case TUTTI_BXOR:
      return left ^ right;
    default:
      return left + right;
  }
}

}  // namespace

TestData::TestData(const Series& series, int ranks, bool may_be_compressed)
    : series_(series), ranks_(ranks), element_bytes_(tutti_type_size(series.type)) {
  // Unsigned types keep their top bit clear, so that no value looks unwritten.
  const int bits = is_integer(series.type) ? 8 * static_cast<int>(element_bytes_) - 1 : precision_bits(series.type);
  largest_ = (1U << std::min(bits, 20)) - 1;
  // The manual's bound, and the rounding to the type. No sum of the ranks' largest inputs exceeds largest_.
  if (may_be_compressed) compression_error_ = largest_ * (1 / 125.0L + std::ldexp(1.0L, -precision_bits(series.type)));
}

uint32_t TestData::input_value(int rank, size_t index) const {
  const uint32_t random = scramble(rank + 1, index);
  if (!series_.collective.reduces()) return random % (largest_ + 1);
  // Where the type is too narrow for all ranks to add something, they take turns from element to element.
  const auto ranks = static_cast<uint32_t>(ranks_);
  const uint32_t turn = (scramble(0, index) % ranks + rank) % ranks;
  switch (series_.op) {
    case TUTTI_AVG:
      if (!is_integer(series_.type)) return 1 + random % largest_;
      [[fallthrough]];
    case TUTTI_SUM: {
      const uint32_t contributors = std::min(ranks, largest_ / 2);
      return turn < contributors ? 1 + random % (largest_ / contributors) : 0;
    }
    case TUTTI_PROD:
      return turn == 0 ? 1 + random % (largest_ / 2) : turn == 1 ? 2 : 1;
    default:
      return random % (largest_ + 1);
  }
}

long double TestData::expected_value(int source_rank, int sources, size_t index) const {
  uint64_t total = input_value(source_rank, index);
  for (int rank = source_rank + 1; rank < source_rank + sources; ++rank)
    total = combine(series_.op, total, input_value(rank, index));
  const auto exact = static_cast<long double>(total);
  if (series_.op != TUTTI_AVG) return exact;
  return is_integer(series_.type) ? std::trunc(exact / sources) : exact / sources;
}

std::vector<std::byte> TestData::encode_period(int source_rank, int sources) const {
  std::vector<std::byte> period(period_length * element_bytes_);
  for (size_t index = 0; index < period_length; ++index) {
    store_element(series_.type, expected_value(source_rank, sources, index), &period[index * element_bytes_]);
  }
  return period;
}

void TestData::fill(const Call& call) const {
  std::memset(call.out, unwritten_byte, call.out_count * element_bytes_);
  const std::vector<std::byte> period = encode_period(call.rank, 1);
  const size_t in_bytes = call.in_count * element_bytes_;
  for (size_t done = 0; done < in_bytes; done += period.size()) {
    std::memcpy(call.in + done, period.data(), std::min(period.size(), in_bytes - done));
  }
}

size_t TestData::count_wrong(const Call& call, int root, const std::byte* result) const {
  size_t wrong = 0;
  for (const Segment& segment : expected_segments(call, root)) wrong += count_wrong(segment, result);
  return wrong;
}

size_t TestData::count_wrong(const Segment& segment, const std::byte* result) const {
  const std::vector<std::byte> period = encode_period(segment.source_rank, segment.sources);
  // Each rank's step of a mean may round twice.
  const bool rounds = series_.op == TUTTI_AVG && !is_integer(series_.type);
  const long double tolerance = rounds ? std::min(std::ldexp(2.0L * ranks_, -precision_bits(series_.type)), 0.5L) : 0;
  size_t wrong = 0;
  for (size_t done = 0; done < segment.count;) {
    const size_t first = (segment.source_offset + done) % period_length;
    const size_t run = std::min(period_length - first, segment.count - done);
    const std::byte* actual = result + (segment.offset + done) * element_bytes_;
    done += run;
    if (std::memcmp(actual, &period[first * element_bytes_], run * element_bytes_) == 0) continue;
    for (size_t i = 0; i < run; ++i) {
      const long double expected = expected_value(segment.source_rank, segment.sources, first + i);
      const long double error = std::abs(load_element(series_.type, actual + i * element_bytes_) - expected);
      if (!(error <= tolerance * expected + compression_error_)) ++wrong;
    }
  }
  return wrong;
}

}  // namespace tutti::bench
