// The Python module, and the only translation unit: PyTorch's headers take most of the time to compile.
#include <pybind11/functional.h>

#include "backend.h"
#include "watch.h"

// As in torch/csrc/utils/pybind.h, which would add much to compile.
PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true)

namespace tutti::pytorch {
namespace {

using BackendPointer = c10::intrusive_ptr<c10d::Backend>;

BackendPointer make_backend(uintptr_t handle, int64_t timeout_ms, const std::string& gpu_module,
                            const std::function<void()>& on_shutdown) {
  Peers peers{.group = reinterpret_cast<tutti_group_t>(handle)};
  const char* name = nullptr;
  check(tutti_group_name(peers.group, &name));
  check(tutti_group_rank(peers.group, &peers.rank));
  check(tutti_group_size(peers.group, &peers.size));
  check(tutti_group_set_timeout(peers.group, static_cast<double>(timeout_ms) / 1000));
  peers.name = name;
  auto backend = c10::make_intrusive<Backend>(peers, Milliseconds(timeout_ms), gpu_module, on_shutdown);
  watch_backend(backend);
  return backend;
}

// For a call that raised before it reached the backend.
void tell_group(const BackendPointer& backend, const std::string& reason, bool must_fail) {
  const auto& own = dynamic_cast<const Backend&>(*backend);
  ++tally.failed;
  (must_fail ? tutti_group_abort : tutti_group_refuse)(own.group(), reason.c_str());
}

}  // namespace
}  // namespace tutti::pytorch

PYBIND11_MODULE(_tutti_backend, module) {
  module.def("make_backend", &tutti::pytorch::make_backend);
  module.def("tell_group", &tutti::pytorch::tell_group);
  module.def("watch", &tutti::pytorch::watch);
}
