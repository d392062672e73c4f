#include "user_operator.h"

#include <cstring>

#include "guard.h"

namespace tutti::python {

bool UserOperator::is_one(nb::handle op) {
  return nb::isinstance(op, nb::module_::import_("tutti._operator").attr("Operator"));
}

UserOperator::UserOperator(nb::handle op, nb::handle array, const Element& element, tutti_group_t group)
    : is_commutative_(nb::bool_(op.attr("commutative"))), unit_bytes_(tutti_type_size(element.type)), group_(group) {
  const nb::object bound = op.attr("_on_bytes_of")(array);
  if (bound.is_none())
    throw Refusal{"an Operator works on NumPy arrays, and NumPy cannot read `array`. View it as another type."};
  function_ = bound[0];
  units_per_item_ = nb::cast<size_t>(bound[1]) / unit_bytes_;
}

tutti_result_t UserOperator::create(tutti_op_t* out) {
  return tutti_op_create(combine, this, units_per_item_, is_commutative_ ? 1 : 0, out);
}

// The function gets copies, since it or a traceback may keep them for longer than Tutti keeps its memory.
void UserOperator::apply(const void* left, const void* right, void* out, size_t bytes) const {
  const auto copy_of = [&](const void* operand) {
    PyObject* copy = PyByteArray_FromStringAndSize(static_cast<const char*>(operand), static_cast<Py_ssize_t>(bytes));
    if (copy == nullptr) throw nb::python_error();
    return nb::steal(copy);
  };
  const Array result(function_(copy_of(left), copy_of(right)), "result", Array::Access::read, false);
  std::memcpy(out, result.data(), std::min(bytes, result.bytes()));
}

void UserOperator::combine(const void* left, const void* right, void* out, size_t items, void* user) noexcept {
  auto& op = *static_cast<UserOperator*>(user);
  const nb::gil_scoped_acquire with_gil;
  const nb::error_scope pending;
  const WithinTutti within;
  if (op.exception_) return;
  try {
    op.apply(left, right, out, items * op.units_per_item_ * op.unit_bytes_);
  } catch (const nb::python_error& error) {
    op.exception_ = std::current_exception();
    tutti_group_abort(op.group_, reason_for("Its operator raised ", error.type(), error.value()).data());
  } catch (...) {
    tutti_group_abort(op.group_, "There was no memory for its operator.");
  }
}

}  // namespace tutti::python
