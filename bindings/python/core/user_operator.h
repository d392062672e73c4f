// A tutti.Operator as the operator of one call. It must last until the call has ended. Its functions need the GIL.
#pragma once

#include <exception>
#include <utility>

#include "array.h"

namespace tutti::python {

class UserOperator {
 public:
  static bool is_one(nb::handle op);

  // `array` is one of the call's, and has that element.
  UserOperator(nb::handle op, nb::handle array, const Element& element, tutti_group_t group);

  // The caller destroys it.
  tutti_result_t create(tutti_op_t* out);
  // What the program's function has raised, which has failed the group.
  std::exception_ptr take_exception() { return std::exchange(exception_, nullptr); }

 private:
  // On any thread, without the GIL.
  static void combine(const void* left, const void* right, void* out, size_t items, void* user) noexcept;
  void apply(const void* left, const void* right, void* out, size_t bytes) const;

  nb::object function_;
  bool is_commutative_;
  size_t units_per_item_ = 0;
  size_t unit_bytes_;
  tutti_group_t group_;
  std::exception_ptr exception_;
};

}  // namespace tutti::python
