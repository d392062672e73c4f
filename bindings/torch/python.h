// What the backend needs of the interpreter, through Python's stable ABI, so that one binary serves every Python and
// every build of pybind11 that PyTorch may have.
#pragma once

#include <pyconfig.h>
#ifndef Py_GIL_DISABLED
#define Py_LIMITED_API 0x030A0000  // NOLINT(readability-identifier-naming)
// Every CPython has it, though the stable ABI leaves it out.
extern "C" int PyGILState_Check();  // NOLINT(readability-identifier-naming)
#endif
#include <Python.h>

#include <memory>
#include <stdexcept>

// PyTorch's bindings catch this class of pybind11's by its name, and let it set Python's error.
namespace pybind11 {
class builtin_exception : public std::runtime_error {  // NOLINT(readability-identifier-naming)
 public:
  using std::runtime_error::runtime_error;
  virtual void set_error() const = 0;
};
}  // namespace pybind11

namespace tutti::pytorch {

class WithGil {
 public:
  WithGil() = default;
  ~WithGil() { PyGILState_Release(state_); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_ = PyGILState_Ensure();
};

// For a function that PyTorch may call with or without the GIL.
class WithoutGil {
 public:
  WithoutGil() = default;
  // At the interpreter's exit, taking the GIL unwinds a daemon thread.
  ~WithoutGil() noexcept(false) {
    if (state_ != nullptr) PyEval_RestoreThread(state_);
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_ = Py_IsInitialized() != 0 && PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr;
};

// Any thread may let go of it, with or without the GIL.
using PythonObject = std::shared_ptr<PyObject>;

inline PythonObject own(PyObject* object) {
  return {object, [](PyObject* owned) {
            if (Py_IsInitialized() == 0) return;
            const WithGil with_gil;
            Py_DecRef(owned);
          }};
}

// Takes the interpreter's current exception, with its traceback.
inline PyObject* take_exception() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* trace = nullptr;
  PyErr_Fetch(&type, &value, &trace);
  PyErr_NormalizeException(&type, &value, &trace);
  if (trace != nullptr) PyException_SetTraceback(value, trace);
  Py_DecRef(type);
  Py_DecRef(trace);
  return value;
}

// Gives the reference away.
inline void restore_exception(PyObject* value) {
  PyErr_Restore(PyObject_Type(value), value, PyException_GetTraceback(value));
}

// Carries the interpreter's current exception through PyTorch's C++ to the program.
class PythonError final : public pybind11::builtin_exception {
 public:
  PythonError() : builtin_exception("Python raised an exception in a call of Tutti."), value_(own(take_exception())) {}
  void set_error() const override { restore_exception(Py_NewRef(value_.get())); }

 private:
  PythonObject value_;
};

// For what a function of Python's API has returned.
inline PythonObject checked(PyObject* result) {
  if (result == nullptr) throw PythonError();
  return own(result);
}

}  // namespace tutti::pytorch
