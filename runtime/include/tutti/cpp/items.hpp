// What buffers may hold, and how each C++ type travels. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_ITEMS_HPP
#define TUTTI_CPP_ITEMS_HPP

#include <complex>
#include <cstddef>
#include <iterator>
#include <span>
#include <string_view>
#include <tutti/cpp/error.hpp>
#include <type_traits>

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

// What can travel: any trivially copyable type but pointers and views, whose addresses would mean nothing on another
// rank. A bool goes as uint8, a std::complex<T> as two T, and any other item that is no Element as its bytes. Ranks
// compare what travels, so a mismatch of structs is reported in bytes, and two types of one size pass for each other.
//
// The built-in operators take numbers and the items below. Anything else is an argument error.
//   bool          SUM, MAX and BOR are "or", PROD, MIN and BAND are "and", and BXOR is "an odd number".
//   std::complex  SUM and AVG. On host buffers also PROD, the complex product.
//   Located       MIN and MAX, on host buffers.
template <class T>
concept Item = Element<T> ||
    (std::is_object_v<T>&& std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::is_member_pointer_v<T> &&
     !std::is_null_pointer_v<T> && !std::ranges::enable_borrowed_range<std::remove_const_t<T>>);

// A number and where it is from. TUTTI_MIN and TUTTI_MAX choose by value, and among equal values the lowest index, as
// MPI_MINLOC and MPI_MAXLOC do. +0 and -0 are equal. A NaN wins both, so the result has the lowest index that had one.
template <class T, class Index = int>
struct Located {
  static_assert(std::is_arithmetic_v<T> && std::is_integral_v<Index>,
                "tutti::Located holds a number and an integer index. For other pairs, write a struct and a lambda.");
  T value;
  Index index;
  bool operator==(const Located&) const = default;
};
template <class T, class Index>
Located(T, Index) -> Located<T, Index>;

namespace detail {

template <class T>
inline constexpr bool is_complex = false;
template <class Part>
inline constexpr bool is_complex<std::complex<Part>> = std::is_floating_point_v<Part>;

template <class T>
inline constexpr bool is_located = false;
template <class T, class Index>
inline constexpr bool is_located<Located<T, Index>> = true;

template <class T>
constexpr tutti_type_t element_type_of() {
  if constexpr (Element<T>) {
    return type_of<T>;
  } else if constexpr (is_complex<T>) {
    return type_of<typename T::value_type>;
  } else {
    return TUTTI_UINT8;
  }
}

template <class T>
inline constexpr size_t elements_per_item = Element<T>      ? 1
                                            : is_complex<T> ? 2
                                                            : sizeof(T);

// From the function's own name, which needs no RTTI.
template <class T>
constexpr auto name_of() {
  const std::string_view function = __PRETTY_FUNCTION__;
  const size_t first = function.find("T = ") + 4;
  return function.substr(first, function.size() - 1 - first);
}

// What a buffer remembers of items that are no elements.
struct ItemType {
  std::string_view name;
  size_t elements;
  // The operator on the elements that does to the items what `op` says. Throws if there is none.
  tutti_op_t (*translate)(const char* call, tutti_op_t op);
};

}  // namespace detail

}  // namespace v1
}  // namespace tutti

#endif
