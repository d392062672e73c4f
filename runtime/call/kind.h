// The kinds of call, and all that the runtime needs to know of each.
#pragma once

#include <array>
#include <cstdint>

#include "plan/plan.h"

namespace tutti {

enum class CallKind : uint8_t {
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  barrier,
  scan,
  exclusive_scan,
  all_gather_v,
  reduce_scatter_v,
  all_to_all_v,
  gather_v,
  scatter_v,
  transfer,  // A send or its receive.
  // Tutti's own, which must not pair with a program's.
  split,
  gpu_set_up,
  grow,
  count,
};

struct CallTraits {
  enum Flag : uint16_t {
    reduces = 1,
    elementwise = 2,  // The buffers are cut into chunks, rather than being made of the ranks' blocks.
    takes_all = 4,    // The input has a block for each rank,
    gives_all = 8,    // or the output has.
    root_sends = 16,
    root_receives = 32,
    shared_counts = 64,    // Blocks differ in length, and all ranks know all lengths,
    private_counts = 128,  // or only the two ends of each block do.
    prefix = 256,          // A rank's result covers the ranks up to itself.
  };

  const char* name;
  plan::Collective collective;
  uint16_t flags;
};

inline constexpr auto call_traits = [] {
  using enum CallTraits::Flag;
  using C = plan::Collective;
  return std::to_array<CallTraits>({
      {"all_reduce", C::all_reduce, reduces | elementwise},
      {"reduce", C::reduce, reduces | elementwise | root_receives},
      {"broadcast", C::broadcast, elementwise | root_sends},
      {"all_gather", C::all_gather, gives_all},
      {"reduce_scatter", C::reduce_scatter, reduces | takes_all},
      {"all_to_all", C::all_to_all, takes_all | gives_all},
      {"gather", C::gather, gives_all | root_receives},
      {"scatter", C::scatter, takes_all | root_sends},
      {"barrier", C::barrier, 0},
      {"scan", C::scan, reduces | elementwise | prefix},
      {"exclusive_scan", C::exclusive_scan, reduces | elementwise | prefix},
      {"all_gather_v", C::all_gather, gives_all | shared_counts},
      {"reduce_scatter_v", C::reduce_scatter, reduces | takes_all | shared_counts},
      {"all_to_all_v", C::all_to_all, takes_all | gives_all | private_counts},
      {"gather_v", C::gather, gives_all | root_receives | private_counts},
      {"scatter_v", C::scatter, takes_all | root_sends | private_counts},
      {"send/recv", C::barrier, private_counts},
      {"split", C::all_gather, gives_all},
      {"GPU set-up", C::all_gather, gives_all},
      {"grow", C::all_gather, gives_all},
  });
}();
static_assert(call_traits.size() == static_cast<size_t>(CallKind::count));

// These two also take a kind that came from a peer or a file, and is none.
constexpr const char* name_of(CallKind kind) {
  return kind < CallKind::count ? call_traits[static_cast<size_t>(kind)].name : "an unknown call";
}
// Whether it has any of the flags.
constexpr bool has(CallKind kind, unsigned flags) {
  return kind < CallKind::count && (call_traits[static_cast<size_t>(kind)].flags & flags) != 0;
}

constexpr plan::Collective collective_of(CallKind kind) { return call_traits[static_cast<size_t>(kind)].collective; }

}  // namespace tutti
