// Makes the launches of the kernel that runs sends and receives. Any thread may call.
#pragma once

#include "engine/gpu/launcher.h"
#include "engine/gpu/peer_routes.h"

namespace tutti {

class BatchCalls {
 public:
  BatchCalls(Communicator& communicator, const GroupMemory& memory, PeerRoutes& routes, const GroupProxy& proxy);

  // From the set-up, which finds out who shares a GPU.
  void set_most_blocks(uint32_t blocks) { most_blocks_ = blocks; }

  struct Described {
    Launch launch;
    kernels::gpu::Receipt* receipt = nullptr;
    // Of its directions, so that batches reach their streams in the order in which they took their places.
    std::vector<std::unique_lock<std::mutex>> locks;
  };
  // The batch has been checked. Outside a graph it takes its place in the order of messages, so it must be launched or
  // fail its group.
  Described describe(std::span<const tutti_transfer_t> batch, const CallBuffers& buffers, bool is_captured);

 private:
  class Builder;
  // What was made outside graphs, in one direction to one peer.
  struct Made {
    std::mutex mutex;
    uint64_t batches = 0;
    uint64_t messages = 0;
  };

  Communicator& communicator_;
  const GroupMemory& memory_;
  PeerRoutes& routes_;
  const GroupProxy& proxy_;
  std::atomic<uint32_t> most_blocks_;

  std::mutex mutex_;
  std::map<std::pair<int, bool>, Made> made_;
};

}  // namespace tutti
