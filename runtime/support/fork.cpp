#include "support/fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace tutti {
namespace {

// A bit for each descriptor, since a child cannot take locks. Relaxed throughout: fork copies memory as it stands.
std::array<std::atomic<uint64_t>, (1 << 20) / 64> hidden;

void replace_hidden_descriptors() {
  int null_device = -1;
  for (size_t word = 0; word < hidden.size(); ++word) {
    if (hidden[word].load(std::memory_order_relaxed) == 0) continue;
    if (null_device < 0) null_device = open("/dev/null", O_RDONLY | O_CLOEXEC);
    for (uint64_t bits = hidden[word].exchange(0, std::memory_order_relaxed); bits != 0; bits &= bits - 1) {
      const int fd = static_cast<int>(word * 64) + std::countr_zero(bits);
      if (dup3(null_device, fd, O_CLOEXEC) < 0) close(fd);
    }
  }
  if (null_device >= 0) close(null_device);
}

}  // namespace

void hide_from_children(int fd) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, replace_hidden_descriptors);
  const auto bit = static_cast<size_t>(fd);
  if (bit / 64 < hidden.size()) hidden[bit / 64].fetch_or(uint64_t{1} << bit % 64, std::memory_order_relaxed);
}

void close_hidden(int fd) {
  const auto bit = static_cast<size_t>(fd);
  if (bit / 64 < hidden.size()) hidden[bit / 64].fetch_and(~(uint64_t{1} << bit % 64), std::memory_order_relaxed);
  close(fd);
}

}  // namespace tutti
