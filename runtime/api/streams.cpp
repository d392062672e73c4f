// Stream handles.
#include "api/boundary.h"
#include "api/devices.h"
#include "engine/gpu/stream.h"
#include "support/mpi_progress.h"

namespace tutti {
namespace {

HandleTable<Stream>& stream_table() { return HandleTable<Stream>::instance(); }

[[noreturn]] void fail_for_stale_stream() {
  fail(TUTTI_ERROR_STALE_HANDLE,
       "The stream is not a live Tutti stream: it was destroyed, or it is a GPU stream that needs tutti_stream_wrap.");
}

DeviceStream& as_wrapper(Stream& stream, const char* function) {
  if (stream.is_for_host())
    fail(TUTTI_ERROR_ARGUMENT, "{}: the stream is for host buffers. Use tutti_stream_wrap.", function);
  return static_cast<DeviceStream&>(stream);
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
  return guarded([&] {
    require_init();
    required(out, "tutti_stream_wrap", "out") = nullptr;
    const device::Device current(find_backend(backend, "tutti_stream_wrap"));
    *out = to_opaque<tutti_stream_t>(stream_table().add(DeviceStream::wrap(current, native)));
  });
}

tutti_result_t tutti_stream_set_native(tutti_stream_t stream, void* native) {
  return guarded([&] { as_wrapper(*pin_stream(stream), "tutti_stream_set_native").set_native(native); });
}

tutti_result_t tutti_stream_join(tutti_stream_t stream, void* const* natives, size_t count) {
  return guarded([&] {
    if (count != 0) required(natives, "tutti_stream_join", "natives");
    as_wrapper(*pin_stream(stream), "tutti_stream_join").join({natives, count});
  });
}

tutti_result_t tutti_group_prepare(tutti_group_t group, tutti_stream_t stream) {
  return guarded([&] {
    const GroupPin pin = pin_group(group);
    pin->communicator().group().check();
    as_wrapper(*pin_stream(stream), "tutti_group_prepare").prepare(pin->communicator());
  });
}

// The NULL stream blocks, so it has nothing queued.
tutti_result_t tutti_stream_test(tutti_stream_t stream, int* done) {
  return guarded([&] {
    required(done, "tutti_stream_test", "done") = 0;
    *done = stream == nullptr || pin_stream(stream)->test() ? 1 : 0;
    // The program waits in a loop of its own, as the bindings do without a stream.
    if (*done == 0 || stream == nullptr) advance_mpi();
  });
}

tutti_result_t tutti_stream_wait(tutti_stream_t stream) {
  return guarded([&] {
    if (stream != nullptr) pin_stream(stream)->wait();
  });
}

tutti_result_t tutti_stream_notify(tutti_stream_t stream, tutti_stream_callback_t ended, void* user) {
  return guarded([&] {
    if (ended == nullptr) fail(TUTTI_ERROR_ARGUMENT, "tutti_stream_notify: `ended` is NULL.");
    if (stream == nullptr) return ended(user, TUTTI_SUCCESS);
    pin_stream(stream)->notify([ended, user](const std::exception_ptr& failure) {
      ended(user, guarded([&] {
              if (failure) std::rethrow_exception(failure);
            }));
    });
  });
}

tutti_result_t tutti_stream_destroy(tutti_stream_t stream) {
  return guarded([&] {
    const std::unique_ptr<Stream> owned = stream_table().remove(to_handle(stream));
    if (!owned) fail_for_stale_stream();
    owned->wait();
  });
}
