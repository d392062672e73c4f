// Operators: the program's own, and what the built-in ones mean for each item. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_OPERATORS_HPP
#define TUTTI_CPP_OPERATORS_HPP

#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <tutti/cpp/items.hpp>
#include <tutti/cpp/owner.hpp>
#include <utility>

namespace tutti {
inline namespace v1 {

// A sum in which each rank first multiplies its input by its own scalar. It converts to an operator.
class PreMulSum {
 public:
  template <Element T>
  explicit PreMulSum(T scalar) : PreMulSum(&scalar, type_of<T>) {}
  PreMulSum(const void* scalar, tutti_type_t type) : PreMulSum(tutti_op_create_premul_sum, scalar, type) {}

  // The scalar is read each time that a call runs, from memory like that of the call's buffers.
  template <Element T>
  static PreMulSum at(const T* scalar) {
    return at(scalar, type_of<T>);
  }
  static PreMulSum at(const void* scalar, tutti_type_t type) { return {tutti_op_create_premul_sum_at, scalar, type}; }

  operator tutti_op_t() const noexcept { return op_.get(); }

 private:
  PreMulSum(decltype(&tutti_op_create_premul_sum) create, const void* scalar, tutti_type_t type) {
    tutti_op_t op{};
    check(create(scalar, type, &op));
    op_ = decltype(op_)(op);
  }

  detail::Owner<tutti_op_t, tutti_op_destroy> op_;
};

// TUTTI_SUM or TUTTI_AVG with a wire format, as in tutti_op_create_compressed. It converts to an operator.
class Compressed {
 public:
  Compressed(tutti_op_t op, tutti_wire_t wire_format) {
    check(tutti_op_create_compressed(op, wire_format, &op));
    op_ = decltype(op_)(op);
  }

  operator tutti_op_t() const noexcept { return op_.get(); }

 private:
  detail::Owner<tutti_op_t, tutti_op_destroy> op_;
};

// Says that a function's operands may be swapped, which allows faster algorithms.
template <class Function>
struct Commutative {
  Function function;
};
template <class Function>
Commutative<Function> commutative(Function function) {
  return {std::move(function)};
}

namespace detail {

template <class Function>
inline constexpr bool is_commutative = false;
template <class Function>
inline constexpr bool is_commutative<Commutative<Function>> = true;

template <class Function>
const Function& function_of(const Function& function) {
  return function;
}
template <class Function>
const Function& function_of(const Commutative<Function>& marked) {
  return marked.function;
}
template <class Function>
using Unmarked = std::remove_cvref_t<decltype(function_of(std::declval<const Function&>()))>;

// One that can be made anew wherever it is called, and so needs no owner.
template <class Function>
concept Stateless =
    std::is_empty_v<Unmarked<Function>> && std::is_trivially_default_constructible_v<Unmarked<Function>>;

template <class T, class Signature>
inline constexpr bool takes = false;
template <class T, class Result, class... Operands>
inline constexpr bool takes<T, std::function<Result(Operands...)>> =
    (std::is_same_v<std::remove_cvref_t<Operands>, T> && ...);

template <class T, class Function>
constexpr bool check_function() {
  if constexpr (!std::is_invocable_r_v<T, const Function&, const T&, const T&>) {
    static_assert(std::is_invocable_r_v<T, const Function&, const T&, const T&>,
                  "A tutti operator takes two items, by value or const reference, and returns one. It must not be "
                  "mutable, since several threads may call it at once.");
    return false;
  } else if constexpr (requires(Function function) { std::function{function}; }) {
    static_assert(takes<T, decltype(std::function{std::declval<Function>()})>,
                  "The parameters of this tutti operator are not of the items' type, and converting could lose data.");
  }
  return true;
}

// Operands may lie in a message, at any alignment.
template <class T>
T load(const void* items, size_t index) {
  std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(bytes.data(), static_cast<const std::byte*>(items) + index * sizeof(T), sizeof(T));
  return std::bit_cast<T>(bytes);
}

template <class T, class Function>
void combine(const void* left, const void* right, void* out, size_t items, void* user) {
  const auto apply = [&](const Unmarked<Function>& function) {
    for (size_t index = 0; index < items; ++index) {
      const T first = load<T>(left, index), second = load<T>(right, index);
      const auto result = static_cast<T>(function(first, second));
      std::memcpy(static_cast<std::byte*>(out) + index * sizeof(T), std::addressof(result), sizeof(T));
    }
  };
  if constexpr (Stateless<Function>) {
    apply(Unmarked<Function>{});
  } else {
    apply(function_of(*static_cast<const Function*>(user)));
  }
}

// It borrows the function.
template <class T, class Function>
tutti_op_t create_operator(const Function* function) {
  tutti_op_t op{};
  if constexpr (check_function<T, Unmarked<Function>>()) {
    check(tutti_op_create(combine<T, Function>, const_cast<Function*>(function), elements_per_item<T>,
                          is_commutative<Function>, &op));
  }
  return op;
}

// Made once for the process, so that a call with it allocates nothing.
template <class T, Stateless Function>
tutti_op_t lasting_operator() {
  static const tutti_op_t op = create_operator<T, Function>(nullptr);
  return op;
}

struct ComplexProduct {
  // In a fixed order, since with fused multiply-adds a * b and b * a round differently.
  template <class T>
  T operator()(const T& a, const T& b) const {
    return std::pair(a.real(), a.imag()) < std::pair(b.real(), b.imag()) ? a * b : b * a;
  }
};

template <bool is_minimum>
struct Extreme {
  template <class T>
  T operator()(const T& a, const T& b) const {
    if (std::isnan(a.value) != std::isnan(b.value)) return std::isnan(a.value) ? a : b;
    if (a.value < b.value || b.value < a.value) return (a.value < b.value) == is_minimum ? a : b;
    if (a.index != b.index) return a.index < b.index ? a : b;
    return std::signbit(a.value) == is_minimum ? a : b;
  }
};

template <class T>
tutti_op_t translate(const char* call, tutti_op_t op) {
  const char* const built_in = op < TUTTI_OP_COUNT || op == TUTTI_WRAPPING_AVG ? tutti_op_name(op) : nullptr;
  if (built_in == nullptr) return op;
  const char* remedy = "Pass a lambda that combines two of them. For a narrow float, specialise tutti::type_of.";
  if constexpr (std::is_same_v<T, bool>) {
    // These three make nothing but 0 and 1 of 0 and 1.
    if (op == TUTTI_SUM || op == TUTTI_MAX || op == TUTTI_BOR) return TUTTI_MAX;
    if (op == TUTTI_PROD || op == TUTTI_MIN || op == TUTTI_BAND) return TUTTI_MIN;
    if (op == TUTTI_BXOR) return op;
    remedy = "Use TUTTI_BOR for \"any\" or TUTTI_BAND for \"all\", or reduce integers to count.";
  } else if constexpr (is_complex<T>) {
    if (op == TUTTI_SUM || op == TUTTI_AVG || op == TUTTI_WRAPPING_AVG) return op;
    if (op == TUTTI_PROD) return lasting_operator<T, Commutative<ComplexProduct>>();
    remedy = "Complex numbers have no order and no bits. Use TUTTI_SUM, TUTTI_AVG, TUTTI_PROD or a lambda.";
  } else if constexpr (is_located<T>) {
    if (op == TUTTI_MIN) return lasting_operator<T, Commutative<Extreme<true>>>();
    if (op == TUTTI_MAX) return lasting_operator<T, Commutative<Extreme<false>>>();
    remedy = "Use TUTTI_MIN, TUTTI_MAX or a lambda.";
  }
  refuse(call,
         std::string("the operator ") + built_in + " has no meaning for " + std::string(name_of<T>()) + ". " + remedy);
}

template <class T>
inline constexpr ItemType item_type{name_of<T>(), elements_per_item<T>, translate<T>};

// A function as the operator of one call.
class Combiner {
 public:
  template <class T, class Function>
  void borrow(const Function& function) {
    if constexpr (Stateless<Function>) {
      op_ = lasting_operator<T, Function>();
    } else {
      op_ = create_operator<T>(std::addressof(function));
      owner_ = decltype(owner_)(op_);
    }
  }
  tutti_op_t op() const { return op_; }

 private:
  tutti_op_t op_{};
  Owner<tutti_op_t, tutti_op_destroy> owner_;
};

}  // namespace detail

}  // namespace v1
}  // namespace tutti

#endif
