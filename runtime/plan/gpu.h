// Chooses the algorithm of a call on GPU buffers, and how its kernel's blocks share the data. Pure, as planner.h.
//
// Between hosts, long calls usually take `rails`. In its all_reduce, all_gather, reduce_scatter and all_to_all, each
// adapter sends an even share of the least that must leave the host. Its broadcast and reduce cross more than 16 hosts
// by a binary tree, which sends twice the bytes. On unequal hosts, all_reduce, broadcast and reduce use as many rails
// as the emptiest host has ranks. In the other collectives, an emptier host's ranks take over the rails that it lacks.
#pragma once

#include "plan/planner.h"

namespace tutti::plan {

// Nominal values, on which all members agreed when they set their GPUs up.
struct GpuMachine {
  double link_bytes_per_ns = 370;    // What one GPU can send to the others of its host, and as much receive.
  double adapter_bytes_per_ns = 50;  // Of one adapter, in each direction.
  int adapters = 8;                  // That the group's ranks on one host use.
  bool maps_peers = true;            // Else a proxy moves the messages within a host too.
  uint32_t most_blocks = 32;
  InNetwork in_network;
  double flight_ns = 15000;  // Of a slice through the proxy, beyond its time on the wire.
};

// The scratch memory that a call's blocks share equally.
inline constexpr size_t gpu_scratch_bytes = size_t{48} << 20;

// Messages move in slices of at most so many bytes: to a peer that is mapped, and through the proxy.
inline constexpr size_t mapped_slice_bytes = 128 << 10;
inline constexpr size_t proxied_slice_bytes = 512 << 10;

struct GpuChoice {
  Choice choice;
  uint32_t blocks = 1;
  // As in kernels/gpu/windows.h. A block's scratch chunks fit its share of gpu_scratch_bytes.
  size_t window_bytes = 0;
  size_t stagger_bytes = 0;
};

// As in kernels/gpu/windows.h.
inline uint32_t chunk_mask_of(const GpuChoice& chosen) {
  return chosen.choice.algorithm == Algorithm::compressed ? compressed_unit_bytes - 1 : 0;
}

// Every algorithm that can serve the call, best first. `forced` is ignored.
std::vector<GpuChoice> candidates_for_gpu(const Query& query, const Shape& shape, const GpuMachine& machine);
// Where only the two ends know a block's length, Query::bytes is 0 and the choice must suit any length.
// Allocates nothing, and takes time in proportion to neither ranks nor hosts. Throws std::invalid_argument where the
// group is so large that no algorithm's scratch fits.
GpuChoice choose_for_gpu(const Query& query, const Shape& shape, const GpuMachine& machine);

}  // namespace tutti::plan
