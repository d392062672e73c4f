// The Python module, and the only translation unit: PyTorch's headers take most of the time to compile.
// tutti/torch/_native.py describes its functions.
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "backend.h"
#include "views.h"
#include "watch.h"

namespace tutti::pytorch {
namespace {

template <typename... Places>
void parse(PyObject* arguments, const char* format, Places*... places) {
  if (PyArg_ParseTuple(arguments, format, places...) == 0) throw PythonError();
}

tutti_group_t group_at(unsigned long long handle) { return reinterpret_cast<tutti_group_t>(handle); }

PyObject* make_backend(PyObject* arguments) {
  unsigned long long handle = 0;
  int number = 0;
  long long timeout_ms = 0;
  PyObject* member = nullptr;
  parse(arguments, "KiLO", &handle, &number, &timeout_ms, &member);
  Peers peers{.group = group_at(handle), .number = number};
  const char* name = nullptr;
  check(tutti_group_name(peers.group, &name));
  check(tutti_group_rank(peers.group, &peers.rank));
  check(tutti_group_size(peers.group, &peers.size));
  peers.name = name;
  auto backend = c10::make_intrusive<Backend>(peers, Milliseconds(timeout_ms), Owner(own(Py_NewRef(member))));
  watch_backend(backend);
  return to_capsule(std::move(backend));
}

PyObject* attach(PyObject* arguments) {
  PyObject* capsule = nullptr;
  const char* group_name = nullptr;
  parse(arguments, "Os", &capsule, &group_name);
  c10d::resolve_process_group(group_name)->setBackend(at::kCPU, c10d::ProcessGroup::CUSTOM, from_capsule(capsule));
  return Py_NewRef(Py_None);
}

PyObject* tell_group(PyObject* arguments) {
  unsigned long long handle = 0;
  const char* reason = nullptr;
  int must_fail = 0;
  parse(arguments, "Ksp", &handle, &reason, &must_fail);
  ++tally.failed;
  (must_fail != 0 ? tutti_group_abort : tutti_group_refuse)(group_at(handle), reason);
  return Py_NewRef(Py_None);
}

PyObject* watch_function(PyObject* arguments) {
  PyObject* function = nullptr;
  PyObject* on_failure = nullptr;
  const char* name = nullptr;
  const char* doc = nullptr;
  parse(arguments, "OOss", &function, &on_failure, &name, &doc);
  return watch(function, on_failure, name, doc);
}

PyObject* pass_views(PyObject*) {
  pass_views_through();
  return Py_NewRef(Py_None);
}

void append(const PythonObject& list, PyObject* item) {
  if (PyList_Append(list.get(), checked(item).get()) != 0) throw PythonError();
}

PythonObject tensors_of(const Recorder::Entry& entry) {
  PythonObject tensors = checked(PyList_New(0));
  for (const int64_t* at = entry.tensors.begin(); at != entry.tensors.end(); at += 2 + at[1]) {
    const PythonObject sizes = checked(PyList_New(0));
    for (int64_t axis = 0; axis < at[1]; ++axis) append(sizes, PyLong_FromLongLong(at[2 + axis]));
    append(tensors, Py_BuildValue("sO", c10::toString(static_cast<at::ScalarType>(at[0])), sizes.get()));
  }
  return tensors;
}

PyObject* records(PyObject*) {
  const PythonObject list = checked(PyList_New(0));
  for (const Recorder::Entry& entry : Recorder::of_process().entries()) {
    const Recorder::Call& call = entry.call;
    append(list, Py_BuildValue("kiskklillikO", entry.id, call.group, call.name, call.collectives, call.transfers,
                               call.timeout_ms, call.peer, entry.created_ns, entry.completed_ns, int{entry.has_ended},
                               entry.input_count, tensors_of(entry).get()));
  }
  return Py_NewRef(list.get());
}

template <PyObject* (*function)(PyObject*)>
PyObject* guarded_function(PyObject*, PyObject* arguments) {
  try {
    return function(arguments);
  } catch (const PythonError& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

PyMethodDef functions[] = {{"make_backend", guarded_function<make_backend>, METH_VARARGS},
                           {"attach", guarded_function<attach>, METH_VARARGS},
                           {"tell_group", guarded_function<tell_group>, METH_VARARGS},
                           {"watch", guarded_function<watch_function>, METH_VARARGS},
                           {"pass_views_through", guarded_function<pass_views>, METH_VARARGS},
                           {"records", guarded_function<records>, METH_VARARGS},
                           {}};

PyModuleDef definition{PyModuleDef_HEAD_INIT, "_backend", nullptr, -1, functions};

}  // namespace
}  // namespace tutti::pytorch

// NOLINTNEXTLINE(readability-identifier-naming, bugprone-reserved-identifier)
PyMODINIT_FUNC PyInit__backend() { return PyModule_Create(&tutti::pytorch::definition); }
