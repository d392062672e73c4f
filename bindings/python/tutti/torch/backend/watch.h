// Wraps a function of torch.distributed, to learn how far it came when it raises. For ../_guard.py; needs the GIL.
#pragma once

#include <list>
#include <string>
#include <utility>
#include <vector>

#include "backend.h"

namespace tutti::pytorch {

inline std::vector<c10::weak_intrusive_ptr<Backend>>& watched_backends() {
  static auto* const backends = new std::vector<c10::weak_intrusive_ptr<Backend>>;
  return *backends;
}

inline void watch_backend(const c10::intrusive_ptr<Backend>& backend) {
  std::erase_if(watched_backends(), [](const auto& known) { return known.expired(); });
  watched_backends().emplace_back(backend);
}

// Any group may now lack a call, so all of them fail. The new exception is raised, with the call's as its context.
inline void fail_uncounted(pybind11::error_scope& raised) {
  pybind11::error_scope second;
  ++tally.failed;
  for (const auto& known : watched_backends()) {
    if (const auto backend = known.lock())
      tutti_group_abort(backend->group(), "A call raised, and a second exception kept Tutti from counting it.");
  }
  PyErr_NormalizeException(&second.type, &second.value, &second.trace);
  if (raised.trace != nullptr) PyException_SetTraceback(raised.value, raised.trace);
  if (second.value != raised.value) PyException_SetContext(second.value, Py_NewRef(raised.value));
  // Each scope restores what it holds, and `raised` does so last.
  std::swap(raised.type, second.type);
  std::swap(raised.value, second.value);
  std::swap(raised.trace, second.trace);
}

// It is not written in Python, which would cost every call a frame, and could miss a KeyboardInterrupt.
inline PyObject* call_watched(PyObject* parts, PyObject* arguments, PyObject* named) {
  const Tally before = tally;
  PyObject* result = PyObject_Call(PyTuple_GET_ITEM(parts, 0), arguments, named);
  if (result != nullptr || tally.failed != before.failed) return result;
  pybind11::error_scope raised;
  PyErr_NormalizeException(&raised.type, &raised.value, &raised.trace);
  const auto entered = static_cast<unsigned long long>(tally.entered - before.entered);
  PyObject* told = PyObject_CallFunction(PyTuple_GET_ITEM(parts, 1), "OKOO", raised.value, entered, arguments,
                                         named == nullptr ? Py_None : named);
  if (told == nullptr) fail_uncounted(raised);
  Py_XDECREF(told);
  return nullptr;
}

// If `function` raises, and no backend has told its group why, this calls `on_failure(error, entered, args, kwargs)`,
// where `entered` counts the calls that reached a backend.
inline pybind11::object watch(const pybind11::object& function, const pybind11::object& on_failure) {
  struct Definition {
    std::string name;
    std::string doc;
    PyMethodDef method;
  };
  // Never destroyed, since PyTorch keeps the functions.
  static auto* const definitions = new std::list<Definition>;
  Definition& definition = definitions->emplace_back();
  definition.name = function.attr("__name__").cast<std::string>();
  if (const pybind11::object doc = function.attr("__doc__"); !doc.is_none()) definition.doc = doc.cast<std::string>();
  definition.method = {definition.name.c_str(), reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call_watched)),
                       METH_VARARGS | METH_KEYWORDS, definition.doc.c_str()};
  PyObject* watched = PyCFunction_New(&definition.method, pybind11::make_tuple(function, on_failure).ptr());
  if (watched == nullptr) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(watched);
}

}  // namespace tutti::pytorch
