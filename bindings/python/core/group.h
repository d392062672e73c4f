// A group's handle, and the streams that its calls from Python go through. Its functions need the GIL.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "errors.h"
#include "stream.h"

namespace tutti::python {

class Group {
 public:
  explicit Group(uintptr_t number);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  // One that no other call uses for as long as the caller holds it.
  std::shared_ptr<Stream> idle_host_stream();
  // `stream` is a GPU stream in any of its Python forms. `backend` is that of the arrays, or null.
  std::shared_ptr<Stream> gpu_stream(nb::handle stream, const char* backend);

  // Completes the queued calls.
  void release_streams();

  tutti_group_t handle;
  std::string name;
  int size = 0;
  int rank = TUTTI_NO_RANK;

 private:
  std::vector<std::shared_ptr<Stream>> kept_host_streams_;
  std::map<std::pair<std::string, uintptr_t>, std::shared_ptr<Stream>> gpu_streams_;
};

void bind_group(nb::module_& module);

}  // namespace tutti::python
