// Makes the launches of the fused kernel, for a group whose few GPUs all map each other. Any thread may call.
#pragma once

#include "engine/gpu/launcher.h"
#include "engine/gpu/peer_routes.h"

namespace tutti {

// Whether the group's inboxes have an arena. It is the same on every member.
bool could_be_fused(const Communicator& communicator);

class FusedCalls {
 public:
  // The routes must be settled.
  FusedCalls(Communicator& communicator, const std::shared_ptr<GroupMemory>& memory, PeerRoutes& routes,
             uint32_t most_blocks);

  Launch describe(const Call& call, const CallBuffers& buffers, bool is_captured) const;

 private:
  void show(const void* data, device::BufferHold buffer, Duration patience, std::span<uint64_t> views,
            Launch& launch) const;
  bool find_views(const device::SharedBuffer& buffer, const void* data, Duration patience, uint64_t* views) const;

  Communicator& communicator_;
  kernels::gpu::FusedCall blank_{};
  uint32_t most_blocks_;
};

}  // namespace tutti
