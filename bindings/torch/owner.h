// The Python object that owns a backend's Tutti group, and makes further groups: `Member` in tutti/torch/_groups.py.
// Any thread may call, with or without the GIL.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "patience.h"
#include "python.h"

namespace tutti::pytorch {

using BackendPointer = c10::intrusive_ptr<c10d::Backend>;

// How Python holds a backend. These two need the GIL.
inline PyObject* to_capsule(BackendPointer backend) {
  return PyCapsule_New(backend.release(), "tutti.Backend", [](PyObject* capsule) {
    BackendPointer::reclaim(static_cast<c10d::Backend*>(PyCapsule_GetPointer(capsule, "tutti.Backend")));
  });
}

inline BackendPointer from_capsule(PyObject* capsule) {
  void* backend = PyCapsule_GetPointer(capsule, "tutti.Backend");
  if (backend == nullptr) throw PythonError();
  return BackendPointer::reclaim_copy(static_cast<c10d::Backend*>(backend));
}

class Owner {
 public:
  explicit Owner(PythonObject member) : member_(std::move(member)) {}

  BackendPointer split(const std::vector<int>& ranks, const std::string& name, const std::string& description,
                       Milliseconds timeout) const {
    const WithGil with_gil;
    return from_capsule(
        call("split", "OssL", list_of(ranks).get(), name.c_str(), description.c_str(), count_of(timeout)).get());
  }

  BackendPointer shrink(const std::vector<int>& excluded, Milliseconds timeout) const {
    const WithGil with_gil;
    return from_capsule(call("shrink", "OL", list_of(excluded).get(), count_of(timeout)).get());
  }

  // Gives the group back.
  void leave() {
    const WithGil with_gil;
    call("leave", "");
    member_.reset();
  }

 private:
  static long long count_of(Milliseconds time) { return time.count(); }

  static PythonObject list_of(const std::vector<int>& ranks) {
    PythonObject list = checked(PyList_New(0));
    for (const int rank : ranks) {
      if (PyList_Append(list.get(), checked(PyLong_FromLong(rank)).get()) != 0) throw PythonError();
    }
    return list;
  }

  template <typename... Arguments>
  PythonObject call(const char* method, const char* format, Arguments... arguments) const {
    const PythonObject member = member_;
    if (!member) C10_THROW_ERROR(ValueError, c10::str("A process group that was destroyed cannot ", method, "."));
    return checked(PyObject_CallMethod(member.get(), method, format, arguments...));
  }

  PythonObject member_;
};

}  // namespace tutti::pytorch
