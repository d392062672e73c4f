#include "runtime/exercise.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <sstream>

#include "kernels/reference.h"

namespace tutti::test {
namespace {

using reference::Bytes;

constexpr uint8_t untouched = 0xa5;
constexpr size_t guard_elements = 3;

// A buffer's blocks, in elements.
struct Blocks {
  std::vector<size_t> counts;
  std::vector<size_t> offsets;
  size_t extent = 0;
};

class Trial {
 public:
  Trial(const Exercise& call, tutti_group_t group)
      : call_(call), group_(group), bytes_(reference::element_bytes(call.type)) {
    tutti_group_rank(group, &rank_);
    tutti_group_size(group, &size_);
    const Kind kind = is_uneven() ? static_cast<Kind>(static_cast<int>(call.kind) - 5) : call.kind;
    scatters_ = kind == Kind::reduce_scatter || kind == Kind::all_to_all || kind == Kind::scatter;
    gathers_ = kind == Kind::all_gather || kind == Kind::all_to_all || kind == Kind::gather;
    only_root_sends_ = kind == Kind::broadcast || kind == Kind::scatter;
    only_root_receives_ = kind == Kind::reduce || kind == Kind::gather;
    in_ = lay_out(scatters_, [&](int peer) { return count_between(rank_, scatters_ ? peer : rank_); });
    out_ = lay_out(gathers_, [&](int peer) { return count_between(gathers_ ? peer : rank_, rank_); });
  }

  std::string run(tutti_stream_t stream) {
    const bool has_input = !only_root_sends_ || rank_ == call_.root;
    const bool has_output = !only_root_receives_ || rank_ == call_.root;
    const bool in_place = call_.in_place && has_input && has_output;
    // One allocation holds both buffers and the guards around them. Positions count elements.
    size_t in_at = guard_elements;
    size_t out_at = in_place ? in_at : in_at + in_.extent + guard_elements;
    if (in_place && gathers_ && !scatters_) in_at += out_.offsets[static_cast<size_t>(rank_)];
    if (in_place && scatters_ && !gathers_) out_at += in_.offsets[static_cast<size_t>(rank_)];
    Bytes expected((std::max(in_at + in_.extent, out_at + out_.extent) + guard_elements) * bytes_, untouched);
    for (size_t i = 0; has_input && i < in_.counts.size(); ++i) {
      place(expected, in_at + in_.offsets[i], contribution(rank_, static_cast<int>(i), in_.counts[i], false));
    }

    const std::shared_ptr<uint8_t> memory = allocate(expected.size());
    std::memcpy(memory.get(), expected.data(), expected.size());
    tutti_result_t result = invoke(has_input ? memory.get() + in_at * bytes_ : nullptr,
                                   has_output ? memory.get() + out_at * bytes_ : nullptr, stream);
    if (result == TUTTI_SUCCESS) result = tutti_stream_wait(stream);
    if (result != TUTTI_SUCCESS) return tutti_last_error();

    for (size_t i = 0; has_output && i < out_.counts.size(); ++i)
      place(expected, out_at + out_.offsets[i], result_block(static_cast<int>(i)));
    if (has_output) forgive_rounding(expected.data() + out_at * bytes_, memory.get() + out_at * bytes_);
    if (std::memcmp(memory.get(), expected.data(), expected.size()) == 0) return {};
    return reference::difference(call_.type, memory.get(), expected.data(), expected.size() / bytes_);
  }

 private:
  // Sums of 64-bit words need no reference, which is slow for large counts.
  bool is_plain() const { return call_.type == TUTTI_UINT64 && call_.op == TUTTI_SUM && !call_.premultiplied; }
  bool is_uneven() const { return call_.kind >= Kind::all_gather_v; }

  // Symmetric where it must be for an all-to-all in place. Rank 1's row and column are empty.
  size_t count_between(int from, int to) const {
    if (!is_uneven()) return call_.count;
    if (!scatters_) to = from;
    if (!gathers_) from = to;
    return size_ > 2 && (from == 1 || to == 1)
               ? 0
               : call_.count * static_cast<size_t>((from + to) % 3 + 1) / 3 + static_cast<size_t>(from * to % 2);
  }

  template <typename CountOf>
  Blocks lay_out(bool per_rank, CountOf count_of) const {
    const size_t n = per_rank ? static_cast<size_t>(size_) : 1;
    Blocks blocks{std::vector<size_t>(n), std::vector<size_t>(n)};
    for (size_t step = 0; step < n; ++step) {
      const size_t i = is_uneven() ? n - 1 - step : step;
      blocks.counts[i] = count_of(static_cast<int>(i));
      blocks.offsets[i] = blocks.extent;
      blocks.extent += blocks.counts[i] + (is_uneven() && per_rank ? 1 : 0);
    }
    return blocks;
  }

  long double scalar_of(int rank) const { return rank % 2 == 0 ? 1 : -1; }

  // Float sums and products use values for which every order is exact, also in float8.
  Bytes contribution(int from, int block, size_t count, bool scaled) const {
    std::mt19937_64 random(static_cast<uint64_t>(from) * 1000003 + static_cast<uint64_t>(block) * 101 + call_.count);
    if (is_plain()) {
      std::vector<uint64_t> words(count);
      std::generate(words.begin(), words.end(), [word = random()]() mutable { return word = word * 5 + 1; });
      const auto* first = reinterpret_cast<const uint8_t*>(words.data());
      return {first, first + count * bytes_};
    }
    const bool is_arithmetic =
        reduces(call_.kind) && (call_.op == TUTTI_SUM || call_.op == TUTTI_PROD || call_.op == TUTTI_AVG);
    if (!call_.premultiplied && (reference::is_integer(call_.type) || !is_arithmetic || call_.any_values)) {
      return reference::random_elements(call_.type, count, random);
    }
    std::vector<long double> values(count);
    for (size_t i = 0; i < count; ++i) {
      const bool is_large = (i + static_cast<size_t>(from)) % static_cast<size_t>(size_) < 3;
      const long double sign = random() % 2 == 0 || call_.op == TUTTI_AVG ? 1 : -1;
      values[i] =
          call_.op == TUTTI_SUM && !is_large ? 0 : sign * (is_large ? static_cast<long double>(1 + random() % 2) : 1);
      if (scaled && call_.premultiplied) values[i] *= scalar_of(from);
    }
    return reference::encode_all(call_.type, values);
  }

  Bytes result_block(int index) const {
    const size_t count = out_.counts[static_cast<size_t>(index)];
    const int block = scatters_ ? rank_ : 0;
    if (!reduces(call_.kind)) return contribution(only_root_sends_ ? call_.root : index, block, count, true);
    if (is_plain()) return plain_sum(block, count);
    std::vector<Bytes> inputs(static_cast<size_t>(size_));
    for (int from = 0; from < size_; ++from) inputs[static_cast<size_t>(from)] = contribution(from, block, count, true);
    return reference::collective_result(call_.type, call_.op, inputs);
  }

  Bytes plain_sum(int block, size_t count) const {
    Bytes total(count * bytes_);
    for (int from = 0; from < size_; ++from) {
      const Bytes term = contribution(from, block, count, true);
      std::transform(reinterpret_cast<const uint64_t*>(term.data()),
                     reinterpret_cast<const uint64_t*>(term.data()) + count, reinterpret_cast<uint64_t*>(total.data()),
                     reinterpret_cast<uint64_t*>(total.data()), std::plus());
    }
    return total;
  }

  // An average of values from 1 to 2 is rounded at every hop, by at most one unit in the last place.
  void forgive_rounding(uint8_t* expected, const uint8_t* actual) const {
    if (!reduces(call_.kind) || call_.op != TUTTI_AVG || reference::is_integer(call_.type) || call_.any_values) return;
    const long double unit = std::ldexp(1.0L, bytes_ == 1 ? -3 : bytes_ == 2 ? -7 : bytes_ == 4 ? -22 : -51);
    for (size_t at = 0; at < out_.extent * bytes_; at += bytes_) {
      const long double error =
          reference::decode(call_.type, expected + at) - reference::decode(call_.type, actual + at);
      if (std::fabs(error) <= unit * size_) std::memcpy(expected + at, actual + at, bytes_);
    }
  }

  void place(Bytes& buffer, size_t position, const Bytes& block) const {
    std::copy(block.begin(), block.end(), buffer.begin() + static_cast<ptrdiff_t>(position * bytes_));
  }

  std::shared_ptr<uint8_t> allocate(size_t bytes) const {
    void* memory = nullptr;
    if (!call_.tutti_memory) return {static_cast<uint8_t*>(malloc(bytes)), free};
    if (tutti_mem_alloc(&memory, bytes) != TUTTI_SUCCESS) throw std::runtime_error(tutti_last_error());
    return {static_cast<uint8_t*>(memory), tutti_mem_free};
  }

  tutti_result_t invoke(const void* in, void* out, tutti_stream_t stream) const {
    tutti_op_t op = call_.op;
    if (call_.premultiplied)
      tutti_op_create_premul_sum(reference::encode_all(call_.type, {scalar_of(rank_)}).data(), call_.type, &op);
    const tutti_result_t result = invoke(in, out, op, stream);
    if (call_.premultiplied) tutti_op_destroy(op);
    return result;
  }

  tutti_result_t invoke(const void* in, void* out, tutti_op_t op, tutti_stream_t s) const {
    const size_t n = call_.count;
    const tutti_type_t type = call_.type;
    const int root = call_.root;
    tutti_group_t g = group_;
    switch (call_.kind) {
      case Kind::all_reduce:
        return tutti_all_reduce(in, out, n, type, op, g, s);
      case Kind::reduce:
        return tutti_reduce(in, out, n, type, op, root, g, s);
      case Kind::broadcast:
        return tutti_broadcast(in, out, n, type, root, g, s);
      case Kind::all_gather:
        return tutti_all_gather(in, out, n, type, g, s);
      case Kind::reduce_scatter:
        return tutti_reduce_scatter(in, out, n, type, op, g, s);
      case Kind::all_to_all:
        return tutti_all_to_all(in, out, n, type, g, s);
      case Kind::gather:
        return tutti_gather(in, out, n, type, root, g, s);
      case Kind::scatter:
        return tutti_scatter(in, out, n, type, root, g, s);
      case Kind::all_gather_v:
        return tutti_all_gather_v(in, out, out_.counts.data(), out_.offsets.data(), type, g, s);
      case Kind::reduce_scatter_v:
        return tutti_reduce_scatter_v(in, out, in_.counts.data(), in_.offsets.data(), type, op, g, s);
      case Kind::all_to_all_v:
        return tutti_all_to_all_v(in, in_.counts.data(), in_.offsets.data(), out, out_.counts.data(),
                                  out_.offsets.data(), type, g, s);
      case Kind::gather_v:
        return tutti_gather_v(in, in_.counts[0], out, out_.counts.data(), out_.offsets.data(), type, root, g, s);
      case Kind::scatter_v:
        return tutti_scatter_v(in, in_.counts.data(), in_.offsets.data(), out, out_.counts[0], type, root, g, s);
    }
    return TUTTI_ERROR_INTERNAL;
  }

  const Exercise& call_;
  tutti_group_t group_;
  size_t bytes_;
  int rank_ = 0;
  int size_ = 0;
  bool scatters_ = false;  // The input has a block for each rank.
  bool gathers_ = false;   // The output has.
  bool only_root_sends_ = false;
  bool only_root_receives_ = false;
  Blocks in_;
  Blocks out_;
};

}  // namespace

std::vector<Kind> all_kinds() {
  std::vector<Kind> kinds;
  for (int kind = 0; kind <= static_cast<int>(Kind::scatter_v); ++kind) kinds.push_back(static_cast<Kind>(kind));
  return kinds;
}

bool reduces(Kind kind) {
  return kind == Kind::all_reduce || kind == Kind::reduce || kind == Kind::reduce_scatter ||
         kind == Kind::reduce_scatter_v;
}

std::string exercise(const Exercise& call, tutti_group_t group, tutti_stream_t stream) {
  const std::string problem = Trial(call, group).run(stream);
  if (problem.empty()) return {};
  std::ostringstream text;
  text << "kind " << static_cast<int>(call.kind) << ", " << call.count << " of " << reference::type_name(call.type)
       << ", " << reference::op_name(call.op) << ", root " << call.root << (call.in_place ? ", in place: " : ": ")
       << problem << '\n';
  return text.str();
}

std::string exercise_all(tutti_group_t group, const std::vector<size_t>& counts, tutti_stream_t stream) {
  int rank = 0;
  int size = 0;
  tutti_group_rank(group, &rank);
  tutti_group_size(group, &size);
  std::string problems;
  int turn = 0;
  for (const size_t count : counts) {
    for (const Kind kind : all_kinds()) {
      // In turn: no rank in place, all ranks, and every other rank.
      ++turn;
      const bool in_place = turn % 3 == 1 || (turn % 3 == 2 && rank % 2 == 0);
      const std::string problem =
          exercise({.kind = kind, .count = count, .root = turn % size, .in_place = in_place}, group, stream);
      if (problems.empty()) problems = problem;
    }
  }
  const bool barrier_works =
      tutti_barrier(group, stream) == TUTTI_SUCCESS && tutti_stream_wait(stream) == TUTTI_SUCCESS;
  return barrier_works ? problems : problems + tutti_last_error();
}

}  // namespace tutti::test
