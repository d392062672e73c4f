// How tests steer and watch the pretend switch. Its plugin exports this as `tutti_test_switch`.
#pragma once

#include <atomic>
#include <cstddef>

namespace tutti::test {

struct SwitchProbe {
  enum class Fault { none, in_prepare, in_join, in_reduction };
  std::atomic<Fault> fault{Fault::none};  // It strikes one member.
  std::atomic<int> adapters{1};

  std::atomic<int> members{0};
  std::atomic<size_t> sent_bytes{0};
  std::atomic<size_t> registered_host_bytes{0};  // Of both inputs and outputs.
};

}  // namespace tutti::test
