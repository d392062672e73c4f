// The checks that sized buffers allow, and the way from items to elements. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_ARGUMENTS_HPP
#define TUTTI_CPP_ARGUMENTS_HPP

#include <array>
#include <span>
#include <string>
#include <tutti/cpp/buffers.hpp>
#include <vector>

namespace tutti {
inline namespace v1 {

namespace detail {

// What can only be meant as a function. Whether it suits the items is checked later, where that can be put in words.
template <class T>
concept Callable = !std::is_convertible_v<T, tutti_op_t> && !std::is_convertible_v<T, tutti_stream_t> &&
                   !Buffer<std::remove_reference_t<T>> &&
                   (std::is_class_v<std::decay_t<T>> || std::is_function_v<std::remove_pointer_t<std::decay_t<T>>>);

template <class T>
concept Reducer = std::is_convertible_v<T, tutti_op_t> || Callable<T>;

// A buffer whose items' type is known when compiling, as a function needs. T is deduced from T&&.
template <class T, class To = Input>
concept Typed = Container<std::remove_reference_t<T>> && std::is_convertible_v<T, To>;

// The size and type checks of one call, which the C API cannot make.
class Arguments {
 public:
  Arguments(const char* call, Input in, Input out) : call_(call), in_(in), out_(out) {
    // Each shared library has its own ItemType.
    if (in.item == out.item ? in.type == out.type : in.item && out.item && in.item->name == out.item->name) return;
    refuse(call_, "in holds " + name(in) + ", but out holds " + name(out) + ". Give both one type.");
  }

  // One buffer holds the other `times` times.
  void in_holds(int times) const { holds("in", in_.items(), times, out_.items()); }
  void out_holds(int times) const { holds("out", out_.items(), times, in_.items()); }

  // Both buffers hold an equal block for each rank.
  size_t even_block_count(int size) const {
    out_holds(1);
    const auto ranks = static_cast<size_t>(size);
    if (in_.items() % ranks == 0) return in_.count / ranks;
    refuse(call_, std::to_string(ranks) + " ranks do not divide " + std::to_string(in_.items()) +
                      " elements. Use all_to_all_v for uneven blocks.");
  }

  // One buffer holds every block, and the other is this rank's block.
  void in_holds(Blocks blocks, int rank, int size) const {
    contains("in", in_, size, blocks);
    holds("out", out_.items(), 1, blocks.counts[static_cast<size_t>(rank)]);
  }
  void out_holds(Blocks blocks, int rank, int size) const {
    contains("out", out_, size, blocks);
    holds("in", in_.items(), 1, blocks.counts[static_cast<size_t>(rank)]);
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
      if (count == 0 || (offset <= whole.items() && count <= whole.items() - offset)) continue;
      refuse(call_, "rank " + std::to_string(rank) + "'s block of " + std::to_string(count) + " elements at " +
                        std::to_string(offset) + " ends outside " + whole_name + ", which has " +
                        std::to_string(whole.items()) + ".");
    }
  }

  static std::string name(Input buffer) {
    if (buffer.item) return std::string(buffer.item->name);
    const char* known = tutti_type_name(buffer.type);
    return known ? known : "the unknown type " + std::to_string(buffer.type);
  }

  const char* call_;
  Input in_;
  Input out_;
};

// Blocks as the C API takes them.
class ElementBlocks {
 public:
  explicit ElementBlocks(Blocks blocks) : blocks_(blocks) {}
  ElementBlocks(const ElementBlocks&) = delete;
  ElementBlocks& operator=(const ElementBlocks&) = delete;

  // From items of the buffer to its elements.
  void convert(Input whole) {
    const size_t factor = whole.elements_per_item();
    if (factor == 1) return;
    const size_t needed = blocks_.counts.size() + blocks_.offsets.size();
    if (needed > few_.size()) many_.resize(needed);
    size_t* next = many_.empty() ? few_.data() : many_.data();
    for (std::span<const size_t>* numbers : {&blocks_.counts, &blocks_.offsets}) {
      const size_t* first = next;
      for (const size_t number : *numbers) *next++ = number * factor;
      *numbers = {first, numbers->size()};
    }
  }

  const size_t* counts() const { return blocks_.counts.data(); }
  const size_t* offsets() const { return blocks_.offsets.empty() ? nullptr : blocks_.offsets.data(); }

 private:
  Blocks blocks_;
  std::array<size_t, 256> few_;
  std::vector<size_t> many_;
};

inline tutti_op_t operator_for(const char* call, Input in, tutti_op_t op) {
  return in.item ? in.item->translate(call, op) : op;
}

}  // namespace detail

}  // namespace v1
}  // namespace tutti

#endif
