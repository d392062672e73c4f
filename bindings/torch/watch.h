// Wraps a function of torch.distributed, to learn how far it came when it raises. For tutti/torch/_guard.py; needs the
// GIL.
#pragma once

#include <list>
#include <string>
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

// Any group may now lack a call, so all of them fail. Gives the second exception, which takes over the first as its
// context.
inline PyObject* fail_uncounted(PyObject* first) {
  PyObject* second = take_exception();
  ++tally.failed;
  for (const auto& known : watched_backends()) {
    if (const auto backend = known.lock())
      tutti_group_abort(backend->group(), "A call raised, and a second exception kept Tutti from counting it.");
  }
  second == first ? Py_DecRef(first) : PyException_SetContext(second, first);
  return second;
}

// It is not written in Python, which would cost every call a frame, and could miss a KeyboardInterrupt.
inline PyObject* call_watched(PyObject* parts, PyObject* arguments, PyObject* named) {
  const Tally before = tally;
  PyObject* result = PyObject_Call(PyTuple_GetItem(parts, 0), arguments, named);
  if (result != nullptr || tally.failed != before.failed) return result;
  PyObject* raised = take_exception();
  const auto entered = static_cast<unsigned long long>(tally.entered - before.entered);
  PyObject* told = PyObject_CallFunction(PyTuple_GetItem(parts, 1), "OKOO", raised, entered, arguments,
                                         named == nullptr ? Py_None : named);
  Py_DecRef(told);
  restore_exception(told != nullptr ? raised : fail_uncounted(raised));
  return nullptr;
}

// If `function` raises, and no backend has told its group why, this calls `on_failure(error, entered, args, kwargs)`,
// where `entered` counts the calls that reached a backend.
inline PyObject* watch(PyObject* function, PyObject* on_failure, const char* name, const char* doc) {
  struct Definition {
    std::string name;
    std::string doc;
    PyMethodDef method;
  };
  // Never destroyed, since PyTorch keeps the functions.
  static auto* const definitions = new std::list<Definition>;
  definitions->push_back({name, doc});
  Definition& definition = definitions->back();
  definition.method = {definition.name.c_str(), reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call_watched)),
                       METH_VARARGS | METH_KEYWORDS, definition.doc.c_str()};
  return PyCFunction_NewEx(&definition.method, checked(PyTuple_Pack(2, function, on_failure)).get(), nullptr);
}

}  // namespace tutti::pytorch
