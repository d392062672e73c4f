// Work that calls a GPU runtime, on behalf of threads that must not. A runtime can block until kernels end, so no
// kernel and no call ever depends on this work. It runs in order, on a thread that exists only while there is some.
#pragma once

#include <functional>
#include <memory>

#include "support/clock.h"

namespace tutti::device {

// It does not wait. A failure of the work is dropped.
void later(std::function<void()> work) noexcept;
// Waits for the work that is left, but no longer than `patience`.
void settle(Duration patience);

// For memory that a kernel may use at any later time.
void keep_for_good(std::shared_ptr<void> held);

}  // namespace tutti::device
