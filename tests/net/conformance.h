// What the conformance tests share: the command line, and two endpoints in this process with a connection between.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "traffic.h"

namespace tutti::net_test {

struct Options {
  std::string plugin;
  std::string ip = "127.0.0.1";
  int device = 0;
  int cycles = 0;  // 0: each test's own number.
};
inline Options options;

// The descriptor on which a process started with --peer finds the one that started it.
constexpr int peer_socket = 100;

struct Pair {
  Pair(Endpoint& connecting, Endpoint& accepting)
      : left(connecting, true, options.ip), right(accepting, false, options.ip) {
    join(left, right);
  }
  Connection left, right;
};

class TwoEndpoints : public testing::Test {
 protected:
  size_t up_to(size_t bytes) const { return std::min(bytes, properties_.max_message_bytes); }

  Endpoint left_{{}, options.device}, right_{{}, options.device};
  const tutti_net_properties_t properties_ = left_.properties();
};

}  // namespace tutti::net_test
