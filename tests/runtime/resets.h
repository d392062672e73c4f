// Has the kernel reset this process's TCP connections, as a firewall would.
#pragma once

#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <random>
#include <thread>

namespace tutti::test {

// Each with that chance. It goes around the C library, where a sanitizer would see a race on other threads'
// descriptors.
inline int reset_connections(std::mt19937& random, double chance) {
  int count = 0;
  for (int fd = 3; fd < 2048; ++fd) {
    // A copy cannot turn into a listener meanwhile.
    const long copy = syscall(SYS_dup, fd);
    if (copy < 0) continue;
    sockaddr_storage peer{};
    socklen_t length = sizeof peer;
    const sockaddr nobody{.sa_family = AF_UNSPEC};
    if (syscall(SYS_getpeername, copy, &peer, &length) == 0 &&
        (peer.ss_family == AF_INET || peer.ss_family == AF_INET6) && copy != fd &&
        std::bernoulli_distribution(chance)(random)) {
      count += syscall(SYS_connect, copy, &nobody, sizeof nobody) == 0 ? 1 : 0;
    }
    syscall(SYS_close, copy);
  }
  return count;
}

// Again and again, for as long as it lives.
class Resets {
 public:
  explicit Resets(unsigned seed)
      : thread_([this, seed](const std::stop_token& stop) {
          for (std::mt19937 random(seed); !stop.stop_requested(); count_ += reset_connections(random, 0.1))
            std::this_thread::sleep_for(std::chrono::microseconds(random() % 40000));
        }) {}

  int count() const { return count_; }

 private:
  std::atomic<int> count_{0};
  std::jthread thread_;
};

}  // namespace tutti::test
