#include "api/host_memory.h"

#include <unistd.h>

#include <array>

#include "link/shm/link.h"

namespace tutti {
namespace {

// GPU drivers reserve addresses in aligned stretches of at least this size, so one probe speaks for a whole one.
constexpr int stretch_shift = 21;

}  // namespace

// The kernel is asked rather than a GPU runtime, which this process may not have started.
void probe_host_memory(const char* role, const void* buffer, size_t bytes) {
  thread_local std::array<uintptr_t, 128> known_stretches{};
  // The last byte, since an uneven buffer may begin with a gap.
  const uintptr_t address = reinterpret_cast<uintptr_t>(buffer) + bytes - 1;
  const uintptr_t stretch = (address >> stretch_shift) + 1;
  uintptr_t& known = known_stretches[stretch % known_stretches.size()];
  if (known == stretch) return;
  if (char unused = 0; !shm::read_process(getpid(), address, &unused, 1) && errno == EFAULT) {
    fail(TUTTI_ERROR_ARGUMENT,
         "the host cannot read the {} at {}. If it is GPU memory, pass a stream from tutti_stream_wrap; else check the "
         "count.",
         role, buffer);
  }
  known = stretch;
}

}  // namespace tutti
