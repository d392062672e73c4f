#include "guard.h"

#include <structmember.h>

#include <array>
#include <cstdio>
#include <utility>

#include "group.h"

namespace tutti::python {
namespace {

// Of the thread's innermost guarded call.
struct Progress {
  PyObject* group = nullptr;
  int steps = 0;
  bool has_failed_step = false;
};
thread_local Progress progress;

struct Guard {
  PyObject base;
  vectorcallfunc call;
  PyObject* function;
  int steps;
};

// The exception that is being raised stays as it is.
void tell_group(PyObject* object, bool must_fail) noexcept {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* trace = nullptr;
  PyErr_Fetch(&type, &value, &trace);
  if (Group* group = nullptr; nb::try_cast(nb::handle(object), group, false) && group != nullptr) {
    (must_fail ? tutti_group_abort : refuse_next)(group->handle, reason_for("", type, value).data());
  }
  PyErr_Restore(type, value, trace);
}

PyObject* call_guarded(PyObject* self, PyObject* const* arguments, size_t count, PyObject* names) noexcept {
  const Guard& guarded = *reinterpret_cast<Guard*>(self);
  PyObject* group = PyVectorcall_NARGS(count) == 0 ? Py_None : arguments[0];
  Progress& current = progress;
  const Progress outer = std::exchange(current, {group});
  PyObject* result = PyObject_Vectorcall(guarded.function, arguments, count, names);
  const Progress own = std::exchange(current, outer);
  if (guarded.steps == transfer_steps) {
    if (result == nullptr) tell_group(group, true);
    return result;
  }
  if (result == nullptr && !own.has_failed_step && own.steps < guarded.steps) tell_group(group, own.steps != 0);
  if (outer.group == group) {
    ++current.steps;
    current.has_failed_step |= result == nullptr;
  }
  return result;
}

// types.MethodType, since the stable ABI lacks PyMethod_New.
PyObject* method_type = nullptr;

PyObject* bind_guard(PyObject* self, PyObject* instance, PyObject*) {
  return instance == nullptr ? Py_NewRef(self) : PyObject_CallFunctionObjArgs(method_type, self, instance, nullptr);
}

PyObject* forward_attribute(PyObject* self, void* name) {
  return PyObject_GetAttrString(reinterpret_cast<Guard*>(self)->function, static_cast<const char*>(name));
}

void destroy_guard(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  Py_DECREF(reinterpret_cast<Guard*>(self)->function);
  PyObject_Free(self);
  Py_DECREF(type);
}

PyTypeObject* make_guard_type() {
  method_type = nb::object(nb::module_::import_("types").attr("MethodType")).release().ptr();
  const auto forwarded = [](const char* name) {
    return PyGetSetDef{name, forward_attribute, nullptr, nullptr, const_cast<char*>(name)};
  };
  static std::array attributes{forwarded("__doc__"), forwarded("__name__"), forwarded("__qualname__"), PyGetSetDef{}};
  static std::array members{PyMemberDef{"__vectorcalloffset__", T_PYSSIZET, offsetof(Guard, call), READONLY, nullptr},
                            PyMemberDef{"__wrapped__", T_OBJECT, offsetof(Guard, function), READONLY, nullptr},
                            PyMemberDef{}};
  std::array slots{PyType_Slot{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                   PyType_Slot{Py_tp_descr_get, reinterpret_cast<void*>(bind_guard)},
                   PyType_Slot{Py_tp_dealloc, reinterpret_cast<void*>(destroy_guard)},
                   PyType_Slot{Py_tp_getset, attributes.data()},
                   PyType_Slot{Py_tp_members, members.data()},
                   PyType_Slot{}};
  // As a method descriptor it is called without a bound method being made.
  PyType_Spec spec{"tutti._core.Guard", sizeof(Guard), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR |
                       Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots.data()};
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) throw nb::python_error();
  return reinterpret_cast<PyTypeObject*>(type);
}

}  // namespace

nb::object guard(nb::handle function, int steps) {
  static PyTypeObject* const type = make_guard_type();
  Guard* made = PyObject_New(Guard, type);
  if (made == nullptr) throw nb::python_error();
  made->call = call_guarded;
  made->function = function.inc_ref().ptr();
  made->steps = steps;
  return nb::steal(&made->base);
}

void count_step() noexcept { ++progress.steps; }

std::array<char, 1024> reason_for(const char* prefix, nb::handle type, nb::handle value) noexcept {
  const nb::object text = nb::steal(value.is_valid() ? PyObject_Str(value.ptr()) : nullptr);
  const char* cause = text.is_valid() ? PyUnicode_AsUTF8AndSize(text.ptr(), nullptr) : nullptr;
  const bool has_cause = cause != nullptr && *cause != '\0';
  std::array<char, 1024> reason{};
  std::snprintf(reason.data(), reason.size(), "%s%s%s%s", prefix, PyExceptionClass_Name(type.ptr()),
                has_cause ? ": " : "", has_cause ? cause : "");
  return reason;
}

tutti_result_t refuse_next(tutti_group_t group, const char* reason) noexcept {
  return (is_within_tutti() ? tutti_group_abort : tutti_group_refuse)(group, reason);
}

}  // namespace tutti::python
