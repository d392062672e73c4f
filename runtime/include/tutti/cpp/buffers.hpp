// Buffers that know their size and type, and the checks that this allows. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_BUFFERS_HPP
#define TUTTI_CPP_BUFFERS_HPP

#include <cstddef>
#include <iterator>
#include <span>
#include <string>
#include <tutti/cpp/error.hpp>
#include <type_traits>
#include <utility>

namespace tutti {
inline namespace v1 {

// Specialise it for a float16, bfloat16 or float8 class. A type without a value is no element.
template <class T>
inline constexpr tutti_type_t type_of = [] {
  if (std::is_same_v<T, float>) return +TUTTI_FLOAT32;
  if (std::is_same_v<T, double>) return +TUTTI_FLOAT64;
  if (std::is_same_v<T, long double>) return +TUTTI_LONG_DOUBLE;
  if (std::is_same_v<T, std::byte>) return +TUTTI_UINT8;
  if (!std::is_integral_v<T> || std::is_same_v<T, bool>) return +TUTTI_TYPE_COUNT;
  // Plain char is signed on some hosts only, and ranks must agree.
  const bool is_signed = std::is_signed_v<T> && !std::is_same_v<T, char>;
  switch (sizeof(T)) {
    case 1:
      return is_signed ? +TUTTI_INT8 : +TUTTI_UINT8;
    case 2:
      return is_signed ? +TUTTI_INT16 : +TUTTI_UINT16;
    case 4:
      return is_signed ? +TUTTI_INT32 : +TUTTI_UINT32;
    case 8:
      return is_signed ? +TUTTI_INT64 : +TUTTI_UINT64;
    default:
      return +TUTTI_TYPE_COUNT;
  }
}();

template <class T>
concept Element = (type_of<std::remove_const_t<T>> != TUTTI_TYPE_COUNT);

// Borrowed elements in host or GPU memory, from a span, a contiguous container that is no temporary, or a pointer.
template <class Void>
struct BasicBuffer {
  BasicBuffer() = default;
  BasicBuffer(Void* first, size_t elements, tutti_type_t element_type)
      : data(first), count(elements), type(element_type) {}

  template <Element T, size_t Extent>
  BasicBuffer(std::span<T, Extent> span) requires std::is_convertible_v<T*, Void*>
      : BasicBuffer(span.data(), span.size(), type_of<std::remove_const_t<T>>) {}

  template <class Container, Element T = std::remove_pointer_t<decltype(std::data(std::declval<Container&>()))>>
  BasicBuffer(Container& container) requires std::is_convertible_v<T*, Void*>
      : BasicBuffer(std::span<T>(std::data(container), std::size(container))) {}

  template <class Other>
  BasicBuffer(const BasicBuffer<Other>& other) requires std::is_convertible_v<Other*, Void*>
      : BasicBuffer(other.data, other.count, other.type) {}

  Void* data = nullptr;
  size_t count = 0;
  tutti_type_t type = TUTTI_UINT8;
};
using Input = BasicBuffer<const void>;
using Output = BasicBuffer<void>;

// Where each rank's block lies in a buffer, in elements. Empty offsets pack the blocks in rank order.
struct Blocks {
  std::span<const size_t> counts;
  std::span<const size_t> offsets = {};
};

inline tutti_transfer_t send_to(int peer, Input in) {
  return {TUTTI_SEND, const_cast<void*>(in.data), in.count, in.type, peer};
}
inline tutti_transfer_t recv_from(int peer, Output out) { return {TUTTI_RECV, out.data, out.count, out.type, peer}; }

namespace detail {

// The size and type checks of one call, which the C API cannot make.
class Arguments {
 public:
  Arguments(const char* call, Input in, Input out) : call_(call), in_(in), out_(out) {
    if (in.type == out.type) return;
    refuse(call_, "in holds " + name(in.type) + ", but out holds " + name(out.type) + ". Give both one type.");
  }

  // One buffer holds the other `times` times.
  void in_holds(int times) const { holds("in", in_.count, times, out_.count); }
  void out_holds(int times) const { holds("out", out_.count, times, in_.count); }

  // Both buffers hold an equal block for each rank.
  size_t even_block_count(int size) const {
    out_holds(1);
    const auto ranks = static_cast<size_t>(size);
    if (in_.count % ranks == 0) return in_.count / ranks;
    refuse(call_, std::to_string(ranks) + " ranks do not divide " + std::to_string(in_.count) +
                      " elements. Use all_to_all_v for uneven blocks.");
  }

  // One buffer holds every block, and the other is this rank's block.
  void in_holds(Blocks blocks, int rank, int size) const {
    contains("in", in_, size, blocks);
    holds("out", out_.count, 1, blocks.counts[static_cast<size_t>(rank)]);
  }
  void out_holds(Blocks blocks, int rank, int size) const {
    contains("out", out_, size, blocks);
    holds("in", in_.count, 1, blocks.counts[static_cast<size_t>(rank)]);
  }
  void both_hold(Blocks in_blocks, Blocks out_blocks, int size) const {
    contains("in", in_, size, in_blocks);
    contains("out", out_, size, out_blocks);
  }

 private:
  void holds(const char* buffer_name, size_t count, int times, size_t block_count) const {
    const auto blocks = static_cast<size_t>(times);
    if (count % blocks == 0 && count / blocks == block_count) return;
    refuse(call_, std::string(buffer_name) + " has " + std::to_string(count) + " elements, but needs " +
                      (times == 1 ? "" : std::to_string(times) + " ranks x ") + std::to_string(block_count) + ".");
  }

  void contains(const char* whole_name, Input whole, int ranks, Blocks blocks) const {
    const auto size = static_cast<size_t>(ranks);
    if (blocks.counts.size() != size || (!blocks.offsets.empty() && blocks.offsets.size() != size)) {
      refuse(call_, std::to_string(blocks.counts.size()) + " counts and " + std::to_string(blocks.offsets.size()) +
                        " offsets were given for " + std::to_string(size) + " ranks. Give one for each rank.");
    }
    for (size_t rank = 0, packed = 0; rank < size; packed += blocks.counts[rank++]) {
      const size_t offset = blocks.offsets.empty() ? packed : blocks.offsets[rank];
      const size_t count = blocks.counts[rank];
      if (count == 0 || (offset <= whole.count && count <= whole.count - offset)) continue;
      refuse(call_, "rank " + std::to_string(rank) + "'s block of " + std::to_string(count) + " elements at " +
                        std::to_string(offset) + " ends outside " + whole_name + ", which has " +
                        std::to_string(whole.count) + ".");
    }
  }

  static std::string name(tutti_type_t type) {
    const char* known = tutti_type_name(type);
    return known ? known : "the unknown type " + std::to_string(type);
  }

  const char* call_;
  Input in_;
  Input out_;
};

inline const size_t* offsets_of(Blocks blocks) { return blocks.offsets.empty() ? nullptr : blocks.offsets.data(); }

}  // namespace detail

}  // namespace v1
}  // namespace tutti

#endif
