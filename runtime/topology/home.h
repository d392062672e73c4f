// Keeps the runtime's threads and buffers on a rank's NUMA node. It is all advice: where the kernel refuses, as it does
// in many containers, things stay where they are. A memory policy that the user has set is left alone.
#pragma once

#include <cstddef>
#include <vector>

namespace tutti::topology {

struct Home {
  int numa_node = -1;  // -1: nowhere in particular.
  std::vector<int> cpus;
};

// Those on which the calling thread may run, rising.
std::vector<int> allowed_cpus();
// Keeps the calling thread to them. False where the kernel refuses.
bool run_on(const std::vector<int>& cpus);

// Init sets the home of the thread that called it. Streams belong to no context, so their threads take it from there.
Home& home_of_this_thread();

// While it lives the calling thread runs at home and takes new pages from there. Threads that it starts stay there.
class AtHome {
 public:
  explicit AtHome(const Home& home = home_of_this_thread());
  ~AtHome();
  AtHome(const AtHome&) = delete;
  AtHome& operator=(const AtHome&) = delete;

 private:
  std::vector<int> cpus_before_;  // Empty where they were not changed.
  bool has_set_policy_ = false;
};

// The untouched pages of a mapping come from home, whichever thread touches them.
void keep_at_home(const Home& home, void* pages, size_t bytes);

}  // namespace tutti::topology
