// Buffers that know their size and type. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_BUFFERS_HPP
#define TUTTI_CPP_BUFFERS_HPP

#include <cstddef>
#include <iterator>
#include <memory>
#include <span>
#include <tutti/cpp/operators.hpp>
#include <type_traits>
#include <utility>

namespace tutti {
inline namespace v1 {

namespace detail {

template <class Container>
using ItemIn = std::remove_pointer_t<decltype(std::data(std::declval<Container&>()))>;

}  // namespace detail

// Borrowed items in host or GPU memory, from a span, a contiguous container that is no temporary, or a pointer.
// A std::vector<bool> is no buffer, since it holds bits.
template <class Void>
struct BasicBuffer {
  BasicBuffer() = default;
  BasicBuffer(Void* first, size_t elements, tutti_type_t element_type)
      : data(first), count(elements), type(element_type) {}

  template <Item T, size_t Extent>
  BasicBuffer(std::span<T, Extent> span) requires std::is_convertible_v<T*, Void*> : data(span.data()) {
    using Plain = std::remove_const_t<T>;
    count = span.size() * detail::elements_per_item<Plain>;
    type = detail::element_type_of<Plain>();
    if constexpr (!Element<T>) item = &detail::item_type<Plain>;
  }

  // A container that converts itself knows better what its items are.
  template <class Container, Item T = detail::ItemIn<Container>>
  BasicBuffer(Container& container) requires(std::is_convertible_v<T*, Void*> &&
                                             (Element<T> || !requires { container.operator BasicBuffer(); }))
      : BasicBuffer(std::span<T>(std::data(container), std::size(container))) {}

  template <class Other>
  BasicBuffer(const BasicBuffer<Other>& other) requires std::is_convertible_v<Other*, Void*>
      : data(other.data), count(other.count), type(other.type), item(other.item) {}

  size_t elements_per_item() const { return item ? item->elements : 1; }
  size_t items() const { return item ? count / item->elements : count; }

  // As the C API takes them: `count` is in elements of `type`.
  Void* data = nullptr;
  size_t count = 0;
  tutti_type_t type = TUTTI_UINT8;
  const detail::ItemType* item = nullptr;  // Null where the items are elements.
};
using Input = BasicBuffer<const void>;
using Output = BasicBuffer<void>;

// Where each rank's block lies in a buffer, in items. Empty offsets pack the blocks in rank order.
struct Blocks {
  std::span<const size_t> counts;
  std::span<const size_t> offsets = {};
};

namespace detail {

template <class T>
concept Container = requires(T& container) {
  std::data(container);
  std::size(container);
};

template <class T>
concept Buffer = std::is_convertible_v<T&, Input> || std::is_convertible_v<T&, Output> || Container<T>;

// One that owns its items, and is gone at the end of the statement. T is deduced from T&&.
template <class T>
concept Temporary = !std::is_lvalue_reference_v<T> && !std::ranges::enable_borrowed_range<std::remove_cv_t<T>> &&
                    (Container<T> || !Buffer<T>);

template <class T>
std::span<T, 1> one(T& value) {
  return std::span<T, 1>(std::addressof(value), 1);
}

}  // namespace detail

// One item by itself. An array is a buffer of its items, and an iterator is neither.
template <class T>
concept Scalar = !detail::Buffer<T> && Item<T> && !std::input_or_output_iterator<std::remove_const_t<T>>;

inline tutti_transfer_t send_to(int peer, Input in) {
  return {TUTTI_SEND, const_cast<void*>(in.data), in.count, in.type, peer};
}
inline tutti_transfer_t recv_from(int peer, Output out) { return {TUTTI_RECV, out.data, out.count, out.type, peer}; }

}  // namespace v1
}  // namespace tutti

#endif
