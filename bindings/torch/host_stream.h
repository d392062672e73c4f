// A Tutti host stream, made on first use. Any thread may call. Once it is closed, it takes no calls.
#pragma once

#include <memory>
#include <mutex>
#include <utility>

#include "errors.h"

namespace tutti::pytorch {

class HostStream {
 public:
  HostStream() = default;
  ~HostStream() { close(); }
  HostStream(const HostStream&) = delete;
  HostStream& operator=(const HostStream&) = delete;

  tutti_stream_t handle() {
    const std::lock_guard lock(mutex_);
    if (is_closed_) std::rethrow_exception(closed());
    if (handle_ == nullptr && tutti_stream_create(&handle_) != TUTTI_SUCCESS)
      std::rethrow_exception(backend_error(tutti_last_error()));
    return handle_;
  }

  // Runs `sequel` exactly once: on a thread of Tutti's after the calls queued so far, or else now, with the reason.
  // It gets the first failure of those calls, and must not throw.
  // It may let go of the buffers of those calls, so in that case their `group` fails, and they end first.
  template <typename Function>
  void then(tutti_group_t group, Function sequel) {
    const auto run = [](void* user, tutti_result_t result) {
      (*std::unique_ptr<Function>(static_cast<Function*>(user)))(failure_of(result));
    };
    std::unique_ptr<Function> owned;
    std::exception_ptr failure;
    try {
      owned = std::make_unique<Function>(std::move(sequel));
      failure = failure_of(tutti_stream_notify(handle(), run, owned.get()));
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    if (!failure) return static_cast<void>(owned.release());  // NOLINT(bugprone-unused-return-value): `run` owns it
    if (group != nullptr) end_calls(group);
    (owned ? *owned : sequel)(failure);  // NOLINT(bugprone-use-after-move): it moves only into `owned`
  }

  // Completes the queued calls, whose sequels may need the GIL.
  void close() {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    tutti_stream_t open = std::exchange(handle_, nullptr);
    lock.unlock();
    if (open != nullptr) tutti_stream_destroy(open);
  }

 private:
  static std::exception_ptr closed() { return backend_error("The process group was destroyed."); }

  void end_calls(tutti_group_t group) {
    tutti_group_abort(group, "A queued call could not be followed: there was no memory, or its group was destroyed.");
    std::unique_lock lock(mutex_);
    tutti_stream_t open = handle_;
    lock.unlock();
    tutti_stream_wait(open);
  }

  std::mutex mutex_;
  tutti_stream_t handle_ = nullptr;
  bool is_closed_ = false;
};

}  // namespace tutti::pytorch
