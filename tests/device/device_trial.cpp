#include "device_trial.h"

#include <algorithm>
#include <cstring>
#include <sstream>

namespace tutti::test {
namespace {

using reference::Bytes;
using enum Kind;

// Odd, so that the buffers are not aligned to a kernel's packs.
constexpr size_t guard_elements = 3;

bool is_one_of(Kind kind, std::initializer_list<Kind> kinds) { return std::ranges::count(kinds, kind) != 0; }

Bytes bytes_of(const std::vector<uint64_t>& words) {
  const auto* first = reinterpret_cast<const uint8_t*>(words.data());
  return {first, first + words.size() * sizeof(uint64_t)};
}

uint64_t word_at(const Bytes& bytes, size_t index) {
  uint64_t word = 0;
  std::memcpy(&word, bytes.data() + index * sizeof word, sizeof word);
  return word;
}

}  // namespace

DeviceTrial::DeviceTrial(GpuRank& gpu, const Exercise& call)
    : gpu_(gpu),
      call_(call),
      element_bytes_(reference::element_bytes(call.type)),
      is_uneven_(call.kind >= all_gather_v),
      scatters_(is_one_of(call.kind, {reduce_scatter, all_to_all, scatter, reduce_scatter_v, all_to_all_v, scatter_v})),
      gathers_(is_one_of(call.kind, {all_gather, all_to_all, gather, all_gather_v, all_to_all_v, gather_v})),
      only_root_sends_(is_one_of(call.kind, {broadcast, scatter, scatter_v})),
      has_input_(gpu.rank == call.root || !only_root_sends_),
      has_output_(gpu.rank == call.root || !is_one_of(call.kind, {reduce, gather, gather_v})),
      in_(lay_out(true)),
      out_(lay_out(false)) {
  const auto own = static_cast<size_t>(gpu.rank);
  if (!call.in_place || !has_input_ || !has_output_) {
    out_.start += in_.extent + guard_elements;
  } else if (gathers_ && !scatters_) {
    in_.start += out_.offsets[own];
  } else if (scatters_ && !gathers_) {
    out_.start += in_.offsets[own];
  }
  before_.assign((std::max(in_.start + in_.extent, out_.start + out_.extent) + guard_elements) * element_bytes_, 0x5a);
  memory_ = gpu.allocate(before_.size());
  fill(call.count);
}

// Symmetric, as an all-to-all in place needs, and empty for some pairs.
size_t DeviceTrial::count_between(int from, int to) const {
  if (!is_uneven_) return call_.count;
  const int pair = (gathers_ ? from : 0) + (scatters_ ? to : 0);
  return call_.count * static_cast<size_t>(3 - pair % 4) / 3;
}

// Uneven blocks lie in reverse order, with gaps.
DeviceTrial::Blocks DeviceTrial::lay_out(bool is_input) const {
  const bool per_rank = is_input ? scatters_ : gathers_;
  const auto count = static_cast<size_t>(per_rank ? gpu_.size : 1);
  Blocks blocks{std::vector<size_t>(count), std::vector<size_t>(count), 0, guard_elements};
  for (size_t step = 0; step < count; ++step) {
    const size_t block = is_uneven_ ? count - 1 - step : step;
    const int peer = per_rank ? static_cast<int>(block) : gpu_.rank;
    blocks.counts[block] = is_input ? count_between(gpu_.rank, peer) : count_between(peer, gpu_.rank);
    blocks.offsets[block] = blocks.extent;
    blocks.extent += blocks.counts[block] + (is_uneven_ ? 1 : 0);
  }
  return blocks;
}

Bytes DeviceTrial::scalar_of(int rank) const { return reference::encode_all(call_.type, {2.25L + rank}); }

Bytes DeviceTrial::contribution(int from, int block, size_t count) const {
  std::mt19937_64 random(seed_ * 10007 + static_cast<uint64_t>(from * 101 + block));
  if (call_.type != TUTTI_UINT64) return reference::random_elements(call_.type, count, random);
  // The type of the long calls, for which the general reference is too slow.
  std::vector<uint64_t> words(count);
  uint64_t word = random();
  for (uint64_t& next : words) next = word = word * 6364136223846793005 + 1442695040888963407;
  return bytes_of(words);
}

Bytes DeviceTrial::sum_of_words(int block, size_t count) const {
  std::vector<uint64_t> sums(count);
  for (int from = 0; from < gpu_.size; ++from) {
    const Bytes words = contribution(from, block, count);
    const uint64_t factor = call_.premultiplied ? word_at(scalar_of(from), 0) : 1;
    for (size_t i = 0; i < count; ++i) sums[i] += factor * word_at(words, i);
  }
  return bytes_of(sums);
}

Bytes DeviceTrial::result(int block) const {
  const size_t count = out_.counts[static_cast<size_t>(block)];
  const int source_block = scatters_ ? gpu_.rank : 0;
  if (!reduces(call_.kind)) return contribution(only_root_sends_ ? call_.root : block, source_block, count);
  if (call_.type == TUTTI_UINT64 && call_.op == TUTTI_SUM) return sum_of_words(source_block, count);
  std::vector<Bytes> inputs;
  for (int from = 0; from < gpu_.size; ++from) {
    Bytes& input = inputs.emplace_back(contribution(from, source_block, count));
    if (!call_.premultiplied) continue;
    const Bytes scalar = scalar_of(from);
    Bytes scalars(input.size());
    for (size_t i = 0; i < scalars.size(); ++i) scalars[i] = scalar[i % element_bytes_];
    input = reference::reduce(call_.type, TUTTI_PROD, std::vector{input, scalars});
  }
  return reference::collective_result(call_.type, call_.op, inputs);
}

void DeviceTrial::place(Bytes& image, const Blocks& blocks, size_t block, const Bytes& data) const {
  std::copy(data.begin(), data.end(), image.data() + (blocks.start + blocks.offsets[block]) * element_bytes_);
}

void DeviceTrial::fill(uint64_t seed) {
  seed_ = seed;
  for (size_t block = 0; has_input_ && block < in_.counts.size(); ++block) {
    place(before_, in_, block, contribution(gpu_.rank, static_cast<int>(block), in_.counts[block]));
  }
  gpu_.driver.upload(gpu_.native, memory_, before_.data(), before_.size());
}

std::string DeviceTrial::compare_with_reference() const {
  Bytes expected = before_;
  for (size_t block = 0; has_output_ && block < out_.counts.size(); ++block) {
    place(expected, out_, block, result(static_cast<int>(block)));
  }
  return compare_with(expected);
}

std::string DeviceTrial::compare_with_host() const {
  Bytes expected = before_;
  return invoke(expected.data(), nullptr) == TUTTI_SUCCESS ? compare_with(expected) : tutti_last_error();
}

std::string DeviceTrial::compare_with(const Bytes& expected) const {
  const Bytes actual = gpu_.download(memory_, expected.size());
  if (actual == expected) return {};
  std::ostringstream text;
  text << "kind " << static_cast<int>(call_.kind) << ", " << call_.count << " of " << reference::type_name(call_.type)
       << ", " << reference::op_name(call_.op) << (call_.in_place ? ", in place: " : ": ")
       << reference::difference(call_.type, actual.data(), expected.data(), expected.size() / element_bytes_);
  return text.str();
}

tutti_result_t DeviceTrial::invoke(uint8_t* memory, tutti_stream_t stream) const {
  const void* in = has_input_ ? memory + in_.start * element_bytes_ : nullptr;
  void* out = has_output_ ? memory + out_.start * element_bytes_ : nullptr;
  if (!call_.premultiplied) return invoke(in, out, call_.op, stream);
  tutti_op_t op = TUTTI_SUM;
  EXPECT_OK(tutti_op_create_premul_sum(scalar_of(gpu_.rank).data(), call_.type, &op));
  const tutti_result_t outcome = invoke(in, out, op, stream);
  tutti_op_destroy(op);
  return outcome;
}

tutti_result_t DeviceTrial::invoke(const void* in, void* out, tutti_op_t op, tutti_stream_t stream) const {
  const size_t count = call_.count;
  const tutti_type_t type = call_.type;
  const int root = call_.root;
  tutti_group_t group = gpu_.world;
  const size_t* in_counts = in_.counts.data();
  const size_t* in_offsets = in_.offsets.data();
  const size_t* out_counts = out_.counts.data();
  const size_t* out_offsets = out_.offsets.data();
  switch (call_.kind) {
    case all_reduce:
      return tutti_all_reduce(in, out, count, type, op, group, stream);
    case reduce:
      return tutti_reduce(in, out, count, type, op, root, group, stream);
    case broadcast:
      return tutti_broadcast(in, out, count, type, root, group, stream);
    case all_gather:
      return tutti_all_gather(in, out, count, type, group, stream);
    case reduce_scatter:
      return tutti_reduce_scatter(in, out, count, type, op, group, stream);
    case all_to_all:
      return tutti_all_to_all(in, out, count, type, group, stream);
    case gather:
      return tutti_gather(in, out, count, type, root, group, stream);
    case scatter:
      return tutti_scatter(in, out, count, type, root, group, stream);
    case all_gather_v:
      return tutti_all_gather_v(in, out, out_counts, out_offsets, type, group, stream);
    case reduce_scatter_v:
      return tutti_reduce_scatter_v(in, out, in_counts, in_offsets, type, op, group, stream);
    case all_to_all_v:
      return tutti_all_to_all_v(in, in_counts, in_offsets, out, out_counts, out_offsets, type, group, stream);
    case gather_v:
      return tutti_gather_v(in, in_counts[0], out, out_counts, out_offsets, type, root, group, stream);
    case scatter_v:
      return tutti_scatter_v(in, in_counts, in_offsets, out, out_counts[0], type, root, group, stream);
  }
  return TUTTI_ERROR_INTERNAL;
}

void expect_right(GpuRank& gpu, const std::vector<Exercise>& calls, Against against) {
  gpu.forget_buffers();
  std::vector<DeviceTrial> trials;
  trials.reserve(calls.size());
  for (const Exercise& call : calls) trials.emplace_back(gpu, call);
  for (const DeviceTrial& trial : trials) ASSERT_OK(trial.enqueue());
  ASSERT_OK(tutti_barrier(gpu.world, gpu.stream));
  ASSERT_OK(tutti_stream_wait(gpu.stream));
  for (const DeviceTrial& trial : trials) {
    EXPECT_EQ(against == Against::host ? trial.compare_with_host() : trial.compare_with_reference(), "");
  }
}

std::vector<Exercise> every_kind(const Rank& own, size_t count, bool in_place) {
  std::vector<Exercise> calls;
  for (const Kind kind : all_kinds()) {
    calls.push_back({.kind = kind, .count = count, .root = static_cast<int>(kind) % own.size, .in_place = in_place});
  }
  return calls;
}

std::vector<Exercise> every_type_and_operator(Kind kind, size_t count) {
  std::vector<Exercise> calls;
  for (tutti_type_t type = 0; type < TUTTI_TYPE_COUNT; ++type) {
    if (type == TUTTI_LONG_DOUBLE) continue;
    calls.push_back({.kind = kind, .count = count, .type = type, .premultiplied = true});
    for (tutti_op_t op = 0; op < TUTTI_OP_COUNT; ++op) {
      if (reference::applies(type, op)) calls.push_back({.kind = kind, .count = count, .type = type, .op = op});
    }
  }
  return calls;
}

}  // namespace tutti::test
