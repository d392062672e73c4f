#include "runtime/compressed_call.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <sstream>

#include "runtime/job.h"

namespace tutti::test {
namespace {

struct FloatRange {
  double rounding;  // Relative.
  double smallest;
  double largest;
};

FloatRange range_of_float(tutti_type_t type) {
  if (type == TUTTI_FLOAT16) return {0x1p-11, 0x1p-24, 65504};
  return type == TUTTI_BFLOAT16 ? FloatRange{0x1p-8, 0x1p-133, 0x1.fep127} : FloatRange{0x1p-24, FLT_TRUE_MIN, FLT_MAX};
}

// Stretches of one character, which cover some blocks and share others. No sum of them overflows.
double hard_value(size_t index, int rank, int ranks, const FloatRange& range, bool averages, std::mt19937_64& random) {
  const double unit = static_cast<double>(random() >> 11) * 0x1p-52 - 1;
  const bool is_rare = random() % 100 == 0;
  switch (index / 150 % 10) {
    case 0:
      return 0;
    case 1:
      return unit * range.smallest * 100;
    case 2:
      return unit * range.largest / (averages ? 1 : 2 * ranks);
    case 3:
      return averages || static_cast<int>(index % ranks) == rank ? range.largest : 0;
    case 4:
      return is_rare ? 3000 * unit : unit / 1000;
    case 5:
      return is_rare ? std::array{INFINITY, -INFINITY, NAN}[random() % 3] : unit;
    case 6:
      return std::ldexp(unit, -static_cast<int>(random() % 150));
    case 7:
      return unit * range.smallest * 1e7;
    default:
      return 1 + unit / 8;
  }
}

}  // namespace

CompressedCall::CompressedCall(unsigned seed, int ranks, size_t count)
    : seed_(seed),
      kind_(static_cast<Kind>(seed % 3)),
      type_(seed % 4 < 2    ? TUTTI_FLOAT32
            : seed % 4 == 2 ? TUTTI_FLOAT16
                            : TUTTI_BFLOAT16),
      op_(seed / 12 % 2 == 0 ? TUTTI_SUM : TUTTI_AVG),
      wire_(seed % 4 == 0 ? TUTTI_WIRE_BFLOAT16 : TUTTI_WIRE_INT8),
      element_bytes_(reference::element_bytes(type_)) {
  std::mt19937_64 random(seed);
  for (int rank = 0; rank < ranks; ++rank) {
    const size_t share = count / ranks + 1;
    const size_t uneven = rank == 0 ? share + 77 : rank == 2 ? 0 : random() % (2 * share);
    counts_.push_back(kind_ == Kind::all_reduce ? count : kind_ == Kind::reduce_scatter ? share : uneven);
    offsets_.push_back(kind_ == Kind::all_reduce || rank == 0 ? 0 : offsets_[rank - 1] + counts_[rank - 1]);
    results.emplace_back(counts_[rank] * element_bytes_);
  }
  const size_t total = offsets_.back() + counts_.back();
  for (int rank = 0; rank < ranks; ++rank) {
    uint8_t* element = inputs_.emplace_back(total * element_bytes_).data();
    std::vector<float>& values = values_.emplace_back(total);
    for (size_t i = 0; i < total; ++i, element += element_bytes_) {
      reference::encode(type_, hard_value(i, rank, ranks, range_of_float(type_), op_ == TUTTI_AVG, random), element);
      values[i] = static_cast<float>(reference::decode(type_, element));
    }
  }
}

uint8_t* CompressedCall::start(int rank, uint8_t* in, uint8_t* out, tutti_group_t group, tutti_stream_t stream) const {
  tutti_op_t op{};
  EXPECT_OK(tutti_op_create_compressed(op_, wire_, &op));
  out += offsets_[rank] * element_bytes_;
  if (kind_ == Kind::reduce_scatter_v) {
    EXPECT_OK(tutti_reduce_scatter_v(in, out, counts_.data(), nullptr, type_, op, group, stream));
  } else {
    const auto call = kind_ == Kind::all_reduce ? tutti_all_reduce : tutti_reduce_scatter;
    EXPECT_OK(call(in, out, counts_[0], type_, op, group, stream));
  }
  EXPECT_OK(tutti_op_destroy(op));
  return out;
}

std::string CompressedCall::fault() const {
  const std::string call = "Seed " + std::to_string(seed_) + ": ";
  bool is_rounded = false;
  for (int rank = 0; rank < std::ssize(results); ++rank) {
    if (kind_ == Kind::all_reduce && rank > 0) {
      if (results[rank] != results[0]) return call + "rank " + std::to_string(rank) + " has other bits than rank 0.";
    } else if (const std::string found = fault_in(rank, is_rounded); !found.empty()) {
      return call + found;
    }
  }
  return is_rounded ? "" : call + "nothing was compressed.";
}

std::string CompressedCall::fault_in(int rank, bool& is_rounded) const {
  const FloatRange range = range_of_float(type_);
  const auto ranks = static_cast<double>(values_.size());
  const double divisor = op_ == TUTTI_AVG ? ranks : 1;
  const size_t block = wire_ == TUTTI_WIRE_INT8 ? 64 : 1, offset = offsets_[rank];
  for (size_t first = 0; first < counts_[rank]; first += block) {
    const size_t end = std::min(first + block, counts_[rank]);
    double scale = 0;
    for (const std::vector<float>& values : values_) {
      float largest = 0;
      for (size_t i = first; i < end; ++i) {
        if (std::isfinite(values[offset + i])) largest = std::max(largest, std::abs(values[offset + i]));
      }
      scale += largest / divisor;
    }
    for (size_t i = first; i < end; ++i) {
      double exact = 0, magnitudes = 0;
      for (const std::vector<float>& values : values_) {
        exact += values[offset + i] / divisor;
        magnitudes += std::abs(values[offset + i]) / divisor;
      }
      const auto actual = static_cast<double>(reference::decode(type_, &results[rank][i * element_bytes_]));
      const double plain_error = ranks * (range.rounding * magnitudes + range.smallest),
                   error = std::abs(actual - exact);
      const double wire_error = scale / (kind_ == Kind::all_reduce ? 125 : 250) + (scale > 0 ? ranks * 0x1p-133 : 0);
      is_rounded |= std::isfinite(exact) && error > plain_error;
      if (std::isfinite(exact) ? error <= plain_error + wire_error
          : std::isnan(exact)  ? std::isnan(actual)
                               : actual == exact)
        continue;
      std::ostringstream text;
      text << "element " << i << " of rank " << rank << " is " << actual << ", not " << exact << " within "
           << plain_error + wire_error;
      return text.str();
    }
  }
  return "";
}

}  // namespace tutti::test
