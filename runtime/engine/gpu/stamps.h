// Between a call's signature and the stamp that kernels and proxies carry. Pure.
#pragma once

#include <bit>

#include "call/membership.h"
#include "call/signature.h"
#include "gpu/stamp.h"

namespace tutti {

using kernels::gpu::Stamp;

// Kernels fill in the first word.
inline Stamp stamp_of(Signature call) {
  call.sequence = 0;
  call.on_device = 1;
  call.refusals = 0;
  return std::bit_cast<Stamp>(call);
}

inline Signature signature_in(const Stamp& stamp, uint64_t sequence) {
  auto call = std::bit_cast<Signature>(stamp);
  call.sequence = sequence;
  return call;
}

// A group's collectives on GPUs are numbered apart from those on the host, under this name.
inline std::string lane_name_of(const Membership& group) { return group.name + " (GPU)"; }

// What a kernel or a proxy found, for the watch to put into words.
struct Disagreement {
  int peer;
  Stamp ours;
  Stamp theirs;
  bool is_send = false;
};

}  // namespace tutti
