// What the plugin "device" has moved in this process, in bytes of payload. It exports this as `tutti_test_traffic`.
//
// With TUTTI_TEST_ADAPTERS=N in the environment it offers N devices. Device i is function 1 of the PCI device whose
// function 0 is the emulated GPU i.
#pragma once

#include <atomic>
#include <cstddef>

namespace tutti::test {

struct DeviceTraffic {
  static constexpr int most_adapters = 16;

  std::atomic<size_t> sent_from_host{0};
  std::atomic<size_t> sent_from_device{0};
  std::atomic<size_t> received_into_host{0};
  std::atomic<size_t> sent_by_adapter[most_adapters] = {};  // A connection uses the first of its route.
};

}  // namespace tutti::test
