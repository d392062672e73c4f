// A stand-in for the CUDA runtime and driver, for one thread, with the rules that their headers state. It has three
// devices, of which 0 and 1 have peer access. It shows that the module keeps those rules, not that a driver agrees.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "gpu/entry.h"

namespace tutti::test {

struct MockCuda {
  enum class Kind { plain, pooled, managed, pinned };
  struct Block {
    size_t bytes;
    Kind kind;
    int device;
    unsigned long long id;
  };
  struct UserObject {
    void (*destroy)(void*);
    void* user;
  };

  // Addresses only: nothing may follow them.
  std::byte* add_block(size_t bytes, Kind kind, int device);

  std::map<std::byte*, Block> blocks;
  std::vector<int> contexts;  // The thread's stack, by device.
  std::set<std::pair<int, int>> peer_access;
  std::set<void*> open_handles;
  int streams_created = 0;

  // While it is not null, this stream is being captured in the global mode.
  void* captured_stream = nullptr;
  bool is_capture_ruined = false;
  bool is_mode_relaxed = false;
  bool graph_takes_objects = true;
  std::optional<UserObject> user_object;

  int launches = 0;
  int launch_device = -1;
  unsigned launch_blocks = 0;
  kernels::gpu::EntryArgument launch_argument{};
  std::pair<unsigned long long, size_t> exported_range;
};

extern MockCuda cuda;

}  // namespace tutti::test
