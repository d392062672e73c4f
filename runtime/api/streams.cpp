// Stream handles.
#include <unistd.h>

#include "api/boundary.h"
#include "engine/device_stream.h"
#include "support/text.h"

namespace tutti {
namespace {

HandleTable<Stream>& stream_table() { return HandleTable<Stream>::instance(); }

[[noreturn]] void fail_for_stale_stream() {
  fail(TUTTI_ERROR_STALE_HANDLE,
       "The stream is not a live Tutti stream: it was destroyed, or it is a GPU stream that needs tutti_stream_wrap.");
}

}  // namespace

HandleTable<Stream>::Pin pin_stream(tutti_stream_t stream) {
  HandleTable<Stream>::Pin pin = stream_table().pin(to_handle(stream));
  if (!pin) fail_for_stale_stream();
  return pin;
}

}  // namespace tutti

using namespace tutti;

tutti_result_t tutti_stream_create(tutti_stream_t* out) {
  return guarded([&] {
    require_init();
    required(out, "tutti_stream_create", "out") = nullptr;
    *out = to_opaque<tutti_stream_t>(stream_table().add(make_host_stream()));
  });
}

tutti_result_t tutti_stream_wrap(const char* backend, void* native, tutti_stream_t* out) {
  const MakeGroupFinder make_finder = [](const GroupHold& hold) -> GroupFinder {
    const Group& group = **std::static_pointer_cast<GroupPin>(hold);
    return [handle = group.owner().find(group.membership().name)]() -> GroupHold {
      GroupPin pin = group_table().pin(handle);
      return pin ? std::make_shared<GroupPin>(std::move(pin)) : nullptr;
    };
  };
  return guarded([&] {
    require_init();
    required(out, "tutti_stream_wrap", "out") = nullptr;
    const auto context = find_current_context();
    device::Device gpu(&required(backend, "tutti_stream_wrap", "backend"),
                       split(context ? context->settings().text("TUTTI_PLUGIN_PATH")
                                     : Settings(environ, nullptr).text("TUTTI_PLUGIN_PATH"),
                             ':'));
    *out = to_opaque<tutti_stream_t>(stream_table().add(make_device_stream(std::move(gpu), native, make_finder)));
  });
}

// The NULL stream blocks, so it has nothing queued.
tutti_result_t tutti_stream_test(tutti_stream_t stream, int* done) {
  return guarded([&] {
    required(done, "tutti_stream_test", "done") = 0;
    *done = stream == nullptr || pin_stream(stream)->test() ? 1 : 0;
  });
}

tutti_result_t tutti_stream_wait(tutti_stream_t stream) {
  return guarded([&] {
    if (stream != nullptr) pin_stream(stream)->wait();
  });
}

tutti_result_t tutti_stream_destroy(tutti_stream_t stream) {
  return guarded([&] {
    const std::unique_ptr<Stream> owned = stream_table().remove(to_handle(stream));
    if (!owned) fail_for_stale_stream();
    owned->wait();
  });
}
