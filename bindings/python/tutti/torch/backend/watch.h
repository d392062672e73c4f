// Wraps a function of torch.distributed, to learn how far it came when it raises. For ../_guard.py; needs the GIL.
#pragma once

#include <list>
#include <string>

#include "steps.h"

namespace tutti::pytorch {

// It is not written in Python, which would cost every call a frame, and could miss a KeyboardInterrupt.
inline PyObject* call_watched(PyObject* parts, PyObject* arguments, PyObject* named) {
  const Tally before = tally;
  PyObject* result = PyObject_Call(PyTuple_GET_ITEM(parts, 0), arguments, named);
  if (result != nullptr || tally.failed != before.failed) return result;
  pybind11::error_scope raised;
  PyErr_NormalizeException(&raised.type, &raised.value, &raised.trace);
  const auto entered = static_cast<unsigned long long>(tally.entered - before.entered);
  Py_XDECREF(PyObject_CallFunction(PyTuple_GET_ITEM(parts, 1), "OKOO", raised.value, entered, arguments,
                                   named == nullptr ? Py_None : named));
  return nullptr;
}

// If `function` raises, and no backend has told its group why, this calls `on_failure(error, entered, args, kwargs)`,
// where `entered` counts the calls that reached a backend.
inline pybind11::object watch(const pybind11::object& function, const pybind11::object& on_failure) {
  struct Definition {
    std::string name;
    PyMethodDef method;
  };
  // Never destroyed, since PyTorch keeps the functions.
  static auto* const definitions = new std::list<Definition>;
  Definition& definition = definitions->emplace_back();
  definition.name = function.attr("__name__").cast<std::string>();
  definition.method = {definition.name.c_str(), reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call_watched)),
                       METH_VARARGS | METH_KEYWORDS, nullptr};
  PyObject* watched = PyCFunction_New(&definition.method, pybind11::make_tuple(function, on_failure).ptr());
  if (watched == nullptr) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(watched);
}

}  // namespace tutti::pytorch
