// Work that calls a GPU runtime, on behalf of threads that must not. A runtime can block until kernels end, so no
// kernel depends on this work without a way out. Nothing here waits for it, and its failures are dropped.
#pragma once

#include <functional>
#include <memory>

#include "support/clock.h"

namespace tutti::device {

// Runs it in order with the rest, on a thread that exists only while there is some.
void later(std::function<void()> work) noexcept;

void start_aside(std::function<void()> work) noexcept;
// For work that may wait for long, as a free does. It gets a thread of its own.
template <typename Work>
void aside(Work work) noexcept try {
  start_aside([held = std::make_shared<Work>(std::move(work))] { (*held)(); });
} catch (...) {  // NOLINT(bugprone-empty-catch): without memory, the GPU's is not given back.
}

// Waits for the work that is left, but no longer than `patience`, and not for any that has already taken as long.
void settle(Duration patience);

// For memory that a kernel may use at any later time.
void keep_for_good(std::shared_ptr<void> held);

}  // namespace tutti::device
