// A send or receive of a host array, with a tag. Its functions need the GIL.
#pragma once

#include "handle.h"

namespace tutti::python {

class Request final : public Handle {
 public:
  using Handle::Handle;

  // Whether it was a receive that had no message yet.
  bool cancel();

  // Empty until `test` or `wait` has seen it succeed.
  std::optional<int> peer() const { return has_succeeded() ? std::optional(message_.peer) : std::nullopt; }
  std::optional<int> tag() const { return has_succeeded() ? std::optional(message_.tag) : std::nullopt; }

  tutti_request_t handle = nullptr;  // Set before the request is shared.

 private:
  bool ask(bool may_wait) override;

  tutti_message_t message_{};
  std::mutex cancelling_;  // Held until a cancellation is noted, so that no thread takes it for a stale handle.
  bool is_cancelled_ = false;
};

}  // namespace tutti::python
