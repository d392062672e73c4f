#include "engine/gpu/fused_calls.h"

#include "device/backoff.h"
#include "engine/gpu/fused_call.h"

namespace tutti {

using namespace kernels::gpu;

namespace {

// A graph keeps the views that it was captured with, so a capture waits this long for peers to map its buffers.
constexpr Duration capture_patience = 2s;

}  // namespace

bool could_be_fused(const Communicator& communicator) {
  const size_t size = communicator.group().world_ranks.size();
  return !communicator.services().planning.forced_algorithm && size > 1 && size <= most_fused_ranks &&
         find_local_members(communicator).size() == size;
}

FusedCalls::FusedCalls(Communicator& communicator, const std::shared_ptr<GroupMemory>& memory, PeerRoutes& routes,
                       uint32_t most_blocks)
    : communicator_(communicator), most_blocks_(most_blocks) {
  const Membership& group = communicator.group();
  blank_.group = memory->view();
  for (int rank = 0; rank < group.size(); ++rank) {
    const uint64_t inboxes = rank == group.rank ? reinterpret_cast<uint64_t>(memory->shared()->data())
                                                : routes.route_to(rank, false).inboxes;
    blank_.arenas[rank] = std::bit_cast<Arena*>(inboxes + memory->inboxes.arena_offset);
  }
  communicator.services().gpu.views().add_reader(group.id, memory);
}

Launch FusedCalls::describe(const Call& call, const CallBuffers& buffers, bool is_captured) const {
  Launch launch{{.kernel = Kernel::fused, .fused = blank_}};
  FusedCall& fused = launch.argument.fused;
  launch.blocks = describe_fused_call(call, most_blocks_, fused);
  fused.order.stamp = stamp_of(signature_of(call, {}));
  if (fused.is_one_shot) return launch;
  const Duration patience = is_captured ? capture_patience : 0s;
  // Peers must see the input scaled, and an all-to-all in place overwrites what they have yet to read.
  if (!fused.scales && !(call.kind == CallKind::all_to_all && call.in_place))
    show(fused.in, buffers.find(input_side), patience, fused.in_views, launch);
  if (fused.sharded_bytes != 0) show(fused.out, buffers.find(output_side), patience, fused.out_views, launch);
  return launch;
}

void FusedCalls::show(const void* data, device::BufferHold buffer, Duration patience, std::span<uint64_t> views,
                      Launch& launch) const {
  if (!buffer || !buffer->can_be_mapped()) return;
  if (!find_views(*buffer, data, patience, views.data())) std::fill(views.begin(), views.end(), 0);
  launch.held.push_back(std::move(buffer));
}

bool FusedCalls::find_views(const device::SharedBuffer& buffer, const void* data, Duration patience,
                            uint64_t* views) const {
  const GroupState& group = communicator_.group();
  for (device::Backoff backoff;; backoff.pause()) {
    bool all_answered = true;
    for (int peer = 0; peer < group.size(); ++peer) {
      const std::optional<uint64_t> view =
          peer == group.rank ? reinterpret_cast<uint64_t>(data)
                             : communicator_.services().gpu.views().view_of(buffer, static_cast<const std::byte*>(data),
                                                                            group.world_rank_of(peer));
      if (view == 0) return false;
      views[peer] = view.value_or(0);
      all_answered &= view.has_value();
    }
    if (all_answered || backoff.waited() >= patience || group.has_failed()) return all_answered;
  }
}

}  // namespace tutti
