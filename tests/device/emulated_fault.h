// What a real GPU might let pass, or punish with a hang or a wrong result, ends the program on the emulated one.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace tutti::emulated {

[[noreturn]] inline void fault(const char* what, const void* address = nullptr, size_t bytes = 0) {
  std::fprintf(stderr, "Emulated device: %s (%zu bytes at %p)\n", what, bytes, address);
  std::abort();
}

}  // namespace tutti::emulated
