#include "group.h"

#include <nanobind/stl/string.h>

#include "handle.h"

namespace tutti::python {
namespace {

uintptr_t address_of_stream(nb::handle stream) {
  if (nb::isinstance<nb::int_>(stream)) return nb::cast<uintptr_t>(stream);
  // PyTorch's, and CuPy's.
  for (const char* attribute : {"cuda_stream", "ptr"}) {
    if (nb::hasattr(stream, attribute)) return nb::cast<uintptr_t>(stream.attr(attribute));
  }
  if (nb::hasattr(stream, "__cuda_stream__")) return nb::cast<uintptr_t>(stream.attr("__cuda_stream__")()[1]);
  throw Refusal{std::string("`stream` is a ") + nb::inst_name(stream).c_str() +
                ". Pass a PyTorch or CuPy stream, a tutti.Stream, or the address of a native one."};
}

}  // namespace

Group::Group(uintptr_t number) : handle(to_handle<tutti_group_t>(number)) {
  const char* text = nullptr;
  check(tutti_group_name(handle, &text));
  name = text;
  check(tutti_group_size(handle, &size));
  // It fails for a rank that is no member.
  if (tutti_group_rank(handle, &rank) != TUTTI_SUCCESS) rank = TUTTI_NO_RANK;
}

// A few are kept, since a new one takes several times as long as a short call.
std::shared_ptr<Stream> Group::idle_host_stream() {
  constexpr size_t most_kept = 8;
  for (const auto& kept : kept_host_streams_) {
    if (kept.use_count() == 1) return kept;
  }
  auto made = std::make_shared<Stream>(false);
  check(tutti_stream_create(&made->handle));
  if (kept_host_streams_.size() < most_kept) kept_host_streams_.push_back(made);
  return made;
}

std::shared_ptr<Stream> Group::gpu_stream(nb::handle stream, const char* backend) {
  const nb::object named = nb::getattr(stream, "backend", nb::none());
  const std::pair key{nb::isinstance<nb::str>(named) ? nb::cast<std::string>(named)
                      : backend != nullptr           ? backend
                                                     : "cuda",
                      address_of_stream(stream)};
  if (const auto found = gpu_streams_.find(key); found != gpu_streams_.end()) return found->second;
  const auto made = std::make_shared<Stream>(true);
  call_blocking([&] { return tutti_stream_wrap(key.first.c_str(), to_handle<void*>(key.second), &made->handle); });
  const auto [entry, is_new] = gpu_streams_.emplace(key, made);
  // Another thread has wrapped it meanwhile.
  std::shared_ptr<Stream> kept = entry->second;
  if (!is_new) call_blocking([&] { return tutti_stream_destroy(made->handle); });
  return kept;
}

void Group::release_streams() {
  kept_host_streams_.clear();
  const auto gpu_streams = std::exchange(gpu_streams_, {});
  {
    const WithoutGil waiting;
    for (const auto& [key, stream] : gpu_streams) stream->close();
  }
  check(TUTTI_SUCCESS);
  Handle::release_all(handle);
}

}  // namespace tutti::python
