// Collectives at every size, on plain buffers and on those from tutti_device_alloc.
#include "gpu_kit/parts.h"
#include "gpu_kit/timing.h"

namespace tutti::gpu_kit {
namespace {

// `count` is that of the larger buffer.
struct Call {
  const Rank& own;
  const float* in;
  float* out;
  size_t count;

  size_t share() const { return count / own.size; }
  // Whether the result has, from each rank in turn, a share of its input from element `first` on.
  bool holds_shares(size_t first) const {
    for (int rank = 0; rank < own.size; ++rank) {
      if (!holds(own, {out + rank * share(), share()}, input_pattern(rank), first)) return false;
    }
    return true;
  }
};

struct Collective {
  const char* name;
  tutti_result_t (*enqueue)(const Call&);
  bool (*is_right)(const Call&);
};

constexpr tutti_type_t type = TUTTI_FLOAT32;

const Collective collectives[] = {
    {"all_reduce",
     [](const Call& c) { return tutti_all_reduce(c.in, c.out, c.count, type, TUTTI_SUM, c.own.world, c.own.stream); },
     [](const Call& c) {
       return holds(c.own, {c.out, c.count}, sum_of_inputs(c.own.size));
     }},
    {"reduce_scatter",
     [](const Call& c) {
       return tutti_reduce_scatter(c.in, c.out, c.share(), type, TUTTI_SUM, c.own.world, c.own.stream);
     },
     [](const Call& c) {
       return holds(c.own, {c.out, c.share()}, sum_of_inputs(c.own.size), c.own.rank * c.share());
     }},
    {"all_gather",
     [](const Call& c) { return tutti_all_gather(c.in, c.out, c.share(), type, c.own.world, c.own.stream); },
     [](const Call& c) { return c.holds_shares(0); }},
    {"all_to_all",
     [](const Call& c) { return tutti_all_to_all(c.in, c.out, c.share(), type, c.own.world, c.own.stream); },
     [](const Call& c) { return c.holds_shares(c.own.rank * c.share()); }},
    {"broadcast",
     [](const Call& c) { return tutti_broadcast(c.in, c.out, c.count, type, 0, c.own.world, c.own.stream); },
     [](const Call& c) {
       return holds(c.own, {c.out, c.count}, input_pattern(0));
     }},
};

void sweep(const Rank& own) {
  const Rig& rig = own.rig;
  const size_t largest_bytes = rig.effort.largest_bytes / 4;
  const Buffer plain[] = {plain_buffer(rig, largest_bytes), plain_buffer(rig, largest_bytes)};
  const Buffer shared[] = {tutti_buffer(rig, largest_bytes), tutti_buffer(rig, largest_bytes)};
  for (std::byte* in : {plain[0].get(), shared[0].get()}) {
    fill(own, {in, largest_bytes / sizeof(float)}, input_pattern(own.rank));
  }
  for (const Collective& collective : collectives) {
    for (size_t bytes = 64; bytes <= largest_bytes; bytes *= 4) {
      const auto on = [&](const Buffer(&buffers)[2], const char* kind) {
        const Call call{own, reinterpret_cast<float*>(buffers[0].get()), reinterpret_cast<float*>(buffers[1].get()),
                        bytes / sizeof(float)};
        return Contender{collective.name + std::string(kind),
                         [&, call] { must(collective.enqueue(call)); },
                         {call.out, call.count},
                         [&, call] { return collective.is_right(call); }};
      };
      // The ranks share one GPU's memory bandwidth.
      const int calls = rig.effort.calls_for(bytes * own.size * 4);
      const auto times = race(own, calls, {on(plain, " on plain buffers"), on(shared, " on Tutti's buffers")});
      if (own.rank != 0) continue;
      std::printf("%5d %-15s %8s %10.2f %8.2f %10.2f %8.2f\n", own.size, collective.name, size_text(bytes).c_str(),
                  times[0], 1e-3 * bytes / times[0], times[1], 1e-3 * bytes / times[1]);
    }
  }
}

}  // namespace

void sweep_collectives(const Rig& rig) {
  std::printf("Collectives of float32 on thread ranks that share the GPU. The size is that of the larger buffer\n");
  std::printf("%30s %19s %19s\n", "", "plain", "tutti_device_alloc");
  std::printf("%5s %-15s %8s %10s %8s %10s %8s\n", "ranks", "collective", "size", "us", "GB/s", "us", "GB/s");
  for (const int size : {2, 4, 8}) run_ranks(rig, size, false, sweep);
}

}  // namespace tutti::gpu_kit
