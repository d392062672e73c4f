// A group's handle, and the streams that its calls from Python go through. Its functions need the GIL.
#pragma once

#include <map>
#include <memory>

#include "errors.h"
#include "stream.h"

namespace tutti::python {

class Group {
 public:
  explicit Group(uintptr_t number);
  ~Group();
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  // Calls with different lanes progress beside each other.
  static constexpr int collective_lane = -1;
  static constexpr int batch_lane = -2;
  static int lane_of(tutti_direction_t direction, int peer) { return 2 * peer + direction; }
  std::shared_ptr<Stream> host_stream(int lane);

  // `stream` is a GPU stream in any of its Python forms. `backend` is that of the arrays, or null.
  std::shared_ptr<Stream> gpu_stream(nb::handle stream, const char* backend);

  // Completes the queued calls.
  void release_streams();

  tutti_group_t handle;
  std::string name;
  int size = 0;
  int rank = TUTTI_NO_RANK;

 private:
  std::map<int, std::shared_ptr<Stream>> host_streams_;
  std::map<std::pair<std::string, uintptr_t>, std::shared_ptr<Stream>> gpu_streams_;
};

void bind_group(nb::module_& module);

}  // namespace tutti::python
