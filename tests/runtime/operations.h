// What the tests of requests, scans, user operators and progress share.
#pragma once

#include <cstring>
#include <random>
#include <thread>

#include "runtime/job.h"

namespace tutti::test {

// Whether the condition holds within a time that only a fault could exceed.
inline bool comes_true(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(500us);
  }
  return true;
}

inline std::vector<Transport> shm_and_socket() { return {transports()[0], transports()[2]}; }

class HostStream {
 public:
  HostStream() { EXPECT_OK(tutti_stream_create(&stream_)); }
  HostStream(const HostStream&) = delete;
  HostStream& operator=(const HostStream&) = delete;
  ~HostStream() { tutti_stream_destroy(stream_); }
  operator tutti_stream_t() const { return stream_; }

 private:
  tutti_stream_t stream_ = nullptr;
};

// Another group of all ranks.
inline tutti_group_t copy_of_world(const Rank& self) {
  tutti_group_t group = nullptr;
  EXPECT_OK(tutti_group_split(self.world, 0, 0, &group));
  return group;
}

// Too long to be sent before its receive has come.
inline constexpr size_t long_bytes = (2 << 20) + 3;

// Bytes that differ with the seed, and repeat at no power of two.
inline std::vector<uint8_t> payload(uint64_t seed, size_t bytes) {
  constexpr size_t period = 4099;
  std::vector<uint8_t> data(bytes);
  uint64_t state = seed;
  for (size_t i = 0; i < std::min(bytes, period); ++i) {
    state = (state ^ (state >> 29)) * 0x9e3779b97f4a7c15 + 1;
    data[i] = static_cast<uint8_t>(state >> 56);
  }
  for (size_t i = period; i < bytes; i += period) std::memcpy(&data[i], data.data(), std::min(period, bytes - i));
  return data;
}

// A request with its buffer, which stays where it is when this moves.
struct Posted {
  std::vector<uint8_t> data;
  tutti_request_t request = nullptr;
  tutti_message_t info = {-9, -9};

  tutti_result_t wait() { return tutti_request_wait(request, &info); }
  // Tests, unless an earlier test has ended it.
  bool has_ended() {
    if (request == nullptr) return true;
    int done = 0;
    const tutti_result_t result = tutti_request_test(request, &done, &info);
    EXPECT_OK(result);
    if (done != 0 || result != TUTTI_SUCCESS) request = nullptr;
    return request == nullptr;
  }
  // Waits, unless a test has ended it.
  void finish() {
    if (request == nullptr) return;
    EXPECT_OK(wait());
    request = nullptr;
  }
  testing::AssertionResult brings(uint64_t seed) {
    finish();
    if (data == payload(seed, data.size())) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the " << data.size() << " bytes from rank " << info.peer << " with tag "
                                       << info.tag << " are not message " << seed;
  }
};

inline Posted post_send(tutti_group_t group, int peer, int tag, size_t bytes, uint64_t seed = 0) {
  Posted send{payload(seed, bytes)};
  EXPECT_OK(tutti_isend(send.data.data(), bytes, TUTTI_UINT8, peer, tag, group, &send.request));
  return send;
}

inline Posted post_receive(tutti_group_t group, int peer, int tag, size_t bytes) {
  Posted receive{std::vector<uint8_t>(bytes, 0xee)};
  EXPECT_OK(tutti_irecv(receive.data.data(), bytes, TUTTI_UINT8, peer, tag, group, &receive.request));
  return receive;
}

inline void finish_all(std::vector<Posted>& requests) {
  for (Posted& posted : requests) posted.finish();
}

}  // namespace tutti::test
