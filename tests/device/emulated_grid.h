// Runs the blocks of one launch at the same time.
#pragma once

#include <cstdint>
#include <functional>

namespace tutti::emulated {

// Calls `body` with each number below `count`: with 0 on this thread, and with the others on threads that last as long
// as this one. Returns when all have.
void run_side_by_side(uint32_t count, const std::function<void(uint32_t)>& body);

}  // namespace tutti::emulated
