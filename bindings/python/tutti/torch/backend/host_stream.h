// A Tutti host stream, whose thread starts on first use. Any thread may call. Once it is closed, it takes no calls.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "errors.h"

namespace tutti::pytorch {

class HostStream {
 public:
  // It gets the first failure of the calls before it, and must not throw.
  using Sequel = std::function<void(std::exception_ptr)>;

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

  // Runs `sequel` exactly once: on the stream's thread after the calls queued so far, or now if there is no stream.
  void then(Sequel sequel) {
    auto owned = std::make_unique<Sequel>(std::move(sequel));
    const auto run = [](void* user, tutti_result_t result) {
      const std::unique_ptr<Sequel> queued(static_cast<Sequel*>(user));
      (*queued)(failure_of(result));
    };
    try {
      if (const std::exception_ptr failure = failure_of(tutti_stream_notify(handle(), run, owned.get())))
        std::rethrow_exception(failure);
    } catch (const c10::Error&) {
      return (*owned)(std::current_exception());
    }
    owned.release();  // NOLINT(bugprone-unused-return-value): `run` owns it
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

  std::mutex mutex_;
  tutti_stream_t handle_ = nullptr;
  bool is_closed_ = false;
};

}  // namespace tutti::pytorch
