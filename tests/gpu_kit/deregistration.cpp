// One rank gives up a buffer that both have used, while the other's kernel waits for it in a later call.
#include <algorithm>
#include <chrono>
#include <thread>

#include "gpu_kit/parts.h"
#include "gpu_kit/patterns.h"

namespace tutti::gpu_kit {
namespace {

using namespace std::chrono_literals;

// Far below the job's timeout, which is what would end a wait for the peer.
constexpr auto patience = 1s;

void enqueue_sum(const Rank& own, Elements values) {
  must(tutti_all_reduce(values.data, values.data, values.count, values.type, TUTTI_SUM, own.world, own.stream));
}

void check_sum(const Rank& own, Elements values) {
  own.synchronize();
  own.meet();
  if (!holds(own, values, sum_of_inputs(own.size))) give_up("an all-reduce gave a wrong result");
}

void sum_and_check(const Rank& own, Elements values) {
  fill(own, values, input_pattern(own.rank));
  own.meet();
  enqueue_sum(own, values);
  check_sum(own, values);
}

void give_back_during_a_call(const Rank& own, const char* kind, Elements shared, Elements other,
                             tutti_result_t (*give_back)(void*)) {
  // Peers may map a buffer only after its first call.
  for (int call = 0; call < 3; ++call) sum_and_check(own, shared);
  fill(own, other, input_pattern(own.rank));
  own.meet();
  if (own.rank == 1) {
    enqueue_sum(own, other);
    std::this_thread::sleep_for(50ms);
    bool is_idle = false;
    must(own.rig.module->is_idle(own.rig.gpu, own.native, &is_idle));
    if (is_idle) give_up("an all-reduce ended without its peer");
  }
  own.meet();
  if (own.rank == 0) {
    const auto start = std::chrono::steady_clock::now();
    must(give_back(shared.data));
    const std::chrono::duration<double, std::milli> giving = std::chrono::steady_clock::now() - start;
    // What Tutti left to another thread has begun by then, and must not hold up the launch.
    std::this_thread::sleep_for(50ms);
    enqueue_sum(own, other);
    const std::chrono::duration<double, std::milli> in_all = std::chrono::steady_clock::now() - start;
    std::printf("%10.3f  %s\n", giving.count(), kind);
    if (in_all > patience)
      give_up(giving > patience ? "that waited for the peer" : "the next call waited for the peer");
  }
  check_sum(own, other);
  if (own.rank == 1) must(give_back(shared.data));
  sum_and_check(own, other);
  own.meet();
}

void give_back_every_kind(const Rank& own) {
  const Rig& rig = own.rig;
  const size_t bytes = std::max<size_t>(rig.effort.largest_bytes / 16, 1 << 20);
  const size_t count = bytes / sizeof(float);
  const Buffer other = plain_buffer(rig, bytes);
  const auto with_registered = [&](const char* kind, const Buffer& memory) {
    must(tutti_device_register(rig.backend.c_str(), memory.get(), bytes));
    give_back_during_a_call(own, kind, {memory.get(), count}, {other.get(), count}, tutti_mem_deregister);
  };
  with_registered("to deregister plain memory", plain_buffer(rig, bytes));
  if (const Buffer memory{static_cast<std::byte*>(rig.driver->allocate_virtual(bytes)), rig.driver->release}) {
    with_registered("to deregister virtual memory", memory);
  } else if (own.rank == 0) {
    std::printf("%10s  this GPU has no virtual memory to deregister\n", "");
  }
  give_back_during_a_call(own, "to free memory from tutti_device_alloc", {tutti_buffer(rig, bytes).release(), count},
                          {other.get(), count}, tutti_mem_free);
}

}  // namespace

void deregister_beside_a_call(const Rig& rig) {
  std::printf("Milliseconds that a thread rank takes while its peer waits for it in an all-reduce\n");
  run_ranks(rig, 2, false, give_back_every_kind);
}

}  // namespace tutti::gpu_kit
