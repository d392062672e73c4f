// vLLM's PyNcclCommunicator, with graphs and its sleep mode.
#include <dlfcn.h>

#include <cstdint>

#include "clients.h"

namespace {

constexpr int hidden_count = 4099;
constexpr int suspend_memory = 1;
constexpr int stat_is_suspended = 1;
constexpr int stat_count = 4;

// By name, as vLLM does. Older headers lack these functions.
template <typename... Arguments>
ncclResult_t call(const char* name, Arguments... arguments) {
  void* function = dlsym(RTLD_DEFAULT, name);
  EXPECT(function != nullptr);
  return reinterpret_cast<ncclResult_t (*)(Arguments...)>(function)(arguments...);
}

// As PyTorch's memory_stats(), which raises if any of them fails.
void expect_suspended(ncclComm_t comm, uint64_t expected) {
  uint64_t value = 2;
  for (int stat = 0; stat < stat_count; ++stat) {
    OK(call("ncclCommMemStats", comm, stat, &value));
    EXPECT(value == (stat == stat_is_suspended ? expected : 0));
  }
  GIVES(call("ncclCommMemStats", comm, stat_count, &value), ncclInvalidArgument, "ncclCommMemStat_t");
}

}  // namespace

void vllm_sleeps_between_replays() {
  run_ranks([](int rank, Rendezvous& store) {
    const Stream stream, capturing;
    const Tensor hidden(hidden_count), reduced(hidden_count), logits(RANKS * hidden_count);
    ncclComm_t comm = nullptr;
    OK(ncclCommInitRank(&comm, RANKS, store.share_id(rank), rank));
    hidden.fill(stream, [&](int i) { return element(rank, i); });
    OK(ncclAllReduce(hidden.data, reduced.data, 1, ncclInt, ncclSum, comm, stream.native));
    reduced.expect_values(stream, 1, total);

    gpu->begin_capture(capturing.native);
    OK(ncclAllReduce(hidden.data, reduced.data, hidden_count, ncclInt, ncclSum, comm, capturing.native));
    void* graph = gpu->end_capture(capturing.native);
    const auto decode = [&](int step) {
      hidden.fill(stream, [&](int i) { return element(rank, i + step); });
      gpu->launch_graph(graph, stream.native);
      OK(ncclAllGather(reduced.data, logits.data, hidden_count, ncclInt, comm, stream.native));
      logits.expect_values(stream, logits.count, [&](int i) { return total(i % hidden_count + step); });
    };
    decode(1);

    OK(call("ncclCommSuspend", comm, suspend_memory));
    expect_suspended(comm, 1);
    GIVES(ncclAllReduce(hidden.data, reduced.data, 1, ncclInt, ncclSum, comm, stream.native), ncclInvalidUsage,
          "ncclCommResume");
    OK(call("ncclCommResume", comm));
    expect_suspended(comm, 0);
    decode(2);

    // One after the other, each with its graph still alive.
    for (int turn = 0; turn < RANKS; ++turn, store.meet()) {
      if (turn != rank) continue;
      OK(settle(comm));
      OK(ncclCommAbort(comm));
    }
    gpu->destroy_graph(graph);
  });
}
