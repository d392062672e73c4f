// Usage: nccl_gpu_program DRIVER_LIBRARY
// NCCL's calls on GPU buffers. One thread drives all ranks, and a test driver stands for the program's GPU runtime. It
// exits with 77 where that has no GPU.
#include <dlfcn.h>
#include <tutti/tutti.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <functional>

#include "checks.h"
#include "device/emulated_probe.h"
#include "device/test_driver.h"

namespace {

constexpr int count = 20003;
constexpr int all = RANKS * count;
constexpr unsigned deadline_seconds = 300;

const tutti::test::TestDriver* gpu;
const tutti::test::EmulatedProbe* probe;  // Null on a real GPU.

int element(int rank, int index) { return (rank + 1) * 100000 + index; }
int total(int index) { return element(0, index) + element(1, index) + element(2, index); }
cudaStream_t create_stream() { return static_cast<cudaStream_t>(gpu->create_stream()); }

struct Job {
  // Otherwise the ranks share device 0.
  explicit Job(bool emulates_own_gpus) : has_own_gpus(emulates_own_gpus) {
    const int shared_device[RANKS] = {};
    OK(ncclCommInitAll(comms, RANKS, has_own_gpus ? nullptr : shared_device));
    for (int rank = 0; rank < RANKS; ++rank) {
      if (has_own_gpus) EXPECT(tutti_device_set("emulated", rank) == TUTTI_SUCCESS);
      streams[rank] = create_stream();
      other_streams[rank] = create_stream();
      in[rank] = static_cast<int*>(gpu->allocate(all * sizeof(int)));
      OK(ncclMemAlloc(reinterpret_cast<void**>(&out[rank]), all * sizeof(int)));
      fill(rank, 0);
    }
  }

  // The streams go first, as they may in a program.
  ~Job() {
    for (int rank = 0; rank < RANKS; ++rank) {
      gpu->destroy_stream(streams[rank]);
      gpu->destroy_stream(other_streams[rank]);
    }
    for (int rank = 0; rank < RANKS; ++rank) OK(ncclCommDestroy(comms[rank]));
    for (int rank = 0; rank < RANKS; ++rank) {
      gpu->release(in[rank]);
      OK(ncclMemFree(out[rank]));
    }
  }

  void fill(int rank, int offset) {
    for (int i = 0; i < all; ++i) on_host[i] = element(rank, i) + offset;
    gpu->upload(streams[rank], in[rank], on_host, sizeof on_host);
  }

  // `expected` takes the rank and the index.
  template <typename Expected>
  void expect_out(int length, Expected expected) {
    for (int rank = 0; rank < RANKS; ++rank) {
      gpu->download(other_streams[rank], on_host, in[rank], sizeof(int));  // Only to wait for that stream.
      gpu->download(streams[rank], on_host, out[rank], length * sizeof(int));
      for (int i = 0; i < length; ++i) EXPECT(on_host[i] == expected(rank, i));
    }
  }

  const bool has_own_gpus;
  ncclComm_t comms[RANKS];
  cudaStream_t streams[RANKS];
  cudaStream_t other_streams[RANKS];
  int* in[RANKS];
  int* out[RANKS];
  int on_host[all];
};

void calls_return_before_the_other_ranks_make_theirs(Job& j) {
  int device = -1;
  OK(ncclCommCuDevice(j.comms[1], &device));
  EXPECT(device == (j.has_own_gpus ? 1 : 0));
  for (int rank = 0; rank < RANKS; ++rank) {
    int* unused = rank == 0 ? nullptr : j.out[rank];
    OK(ncclAllReduce(unused, unused, 0, ncclInt, ncclSum, j.comms[rank], j.streams[rank]));
    OK(ncclAllReduce(j.in[rank], j.out[rank], count, ncclInt, ncclSum, j.comms[rank], j.streams[rank]));
  }
  j.expect_out(count, [](int, int i) { return total(i); });
  EACH_RANK(OK(ncclAllGather(j.in[rank], j.out[rank], count, ncclInt, j.comms[rank], j.other_streams[rank])));
  j.expect_out(all, [](int, int i) { return element(i / count, i % count); });
}

void communicators_that_share_a_stream_agree_on_an_order(Job& j) {
  ncclComm_t children[RANKS];
  EACH_RANK(OK(ncclCommSplit(j.comms[rank], 0, rank, &children[rank], nullptr)));
  EACH_RANK(for (int step = 0; step < 2; ++step) {
    const int part = (step + rank) % 2;
    ncclComm_t comm = part == 0 ? j.comms[rank] : children[rank];
    OK(ncclRecv(j.out[rank] + part * count, count, ncclInt, (rank + RANKS - 1) % RANKS, comm, j.streams[rank]));
    OK(ncclSend(j.in[rank] + part * count, count, ncclInt, (rank + 1) % RANKS, comm, j.streams[rank]));
  });
  j.expect_out(2 * count, [](int rank, int i) { return element((rank + RANKS - 1) % RANKS, i); });

  // Finalizing alone must complete the call: nothing waits for its stream.
  EACH_RANK(OK(ncclAllReduce(j.in[rank], j.out[rank], all, ncclInt, ncclSum, children[rank], j.streams[rank])));
  for (int rank = 0; rank < RANKS; ++rank) {
    OK(ncclCommFinalize(children[rank]));
    gpu->download(j.other_streams[rank], j.on_host, j.out[rank], sizeof j.on_host);
    for (int i = 0; i < all; ++i) EXPECT(j.on_host[i] == total(i));
    OK(settle(children[rank]));
    OK(ncclCommDestroy(children[rank]));
  }
}

void a_graph_reads_its_input_and_its_scalar_at_each_replay(Job& j) {
  void* graphs[RANKS];
  ncclRedOp_t ops[RANKS];
  const auto scalar = [&](int rank) { return j.out[rank] + count; };
  for (int rank = 0; rank < RANKS; ++rank) {
    OK(ncclRedOpCreatePreMulSum(&ops[rank], scalar(rank), ncclInt, ncclScalarDevice, j.comms[rank]));
    gpu->begin_capture(j.streams[rank]);
  }
  EACH_RANK(OK(ncclAllReduce(j.in[rank], j.out[rank], count, ncclInt, ops[rank], j.comms[rank], j.streams[rank]));
            OK(ncclRedOpDestroy(ops[rank], j.comms[rank])));
  for (int rank = 0; rank < RANKS; ++rank) graphs[rank] = gpu->end_capture(j.streams[rank]);
  for (int factor = 2; factor <= 3; ++factor) {
    for (int rank = 0; rank < RANKS; ++rank) {
      j.fill(rank, factor);
      gpu->upload(j.streams[rank], scalar(rank), &factor, sizeof factor);
    }
    for (int rank = 0; rank < RANKS; ++rank) gpu->launch_graph(graphs[rank], j.streams[rank]);
    j.expect_out(count, [&](int, int i) { return factor * (total(i) + RANKS * factor); });
  }
  for (int rank = 0; rank < RANKS; ++rank) {
    gpu->destroy_graph(graphs[rank]);
    j.fill(rank, 0);
  }
}

void buffers_register_with_many_communicators(Job& j) {
  void* handles[RANKS][RANKS];
  ncclWindow_t windows[RANKS];
  EACH_RANK(OK(ncclCommWindowRegister(j.comms[rank], j.out[rank], all * sizeof(int), &windows[rank], 0));
            for (int owner = 0; owner < RANKS; ++owner)
                OK(ncclCommRegister(j.comms[rank], j.in[owner], all * sizeof(int), &handles[rank][owner])));
  EACH_RANK(OK(ncclReduceScatter(j.in[rank], j.out[rank], count, ncclInt, ncclSum, j.comms[rank], j.streams[rank])));
  j.expect_out(count, [](int rank, int i) { return total(rank * count + i); });
  EACH_RANK(OK(ncclCommWindowDeregister(j.comms[rank], windows[rank]));
            for (void* handle
                 : handles[rank]) OK(ncclCommDeregister(j.comms[rank], handle)));
}

// As an expandable segment of PyTorch's does.
void a_registration_may_span_allocations(Job& j) {
  void* const parts[] = {gpu->allocate(4096), gpu->allocate(4096)};
  const auto [low, high] = std::minmax(parts[0], parts[1], std::less());
  const size_t bytes = reinterpret_cast<uintptr_t>(high) + 1 - reinterpret_cast<uintptr_t>(low);
  void* handle = nullptr;
  OK(ncclCommRegister(j.comms[RANKS - 1], low, bytes, &handle));
  OK(ncclCommDeregister(j.comms[RANKS - 1], handle));
  for (void* part : parts) gpu->release(part);
}

void host_buffers_block_and_do_not_mix(Job& j) {
  int values[RANKS] = {1, 2, 4};
  EACH_RANK(OK(ncclAllReduce(&values[rank], &values[rank], 1, ncclInt, ncclSum, j.comms[rank], j.streams[rank])));
  for (const int value : values) EXPECT(value == 7);
  for (int rank = 0; rank < RANKS; ++rank) {
    GIVES(ncclAllReduce(values, j.out[rank], 1, ncclInt, ncclSum, j.comms[rank], j.streams[rank]), ncclInvalidArgument,
          "input");
  }
}

// Messages match in the order of the calls, and each stream has its work before the group call and its data after it.
void transfers_span_several_streams(Job& j) {
  constexpr int part = count / 3;
  const bool can_stall = gpu->set_condition != nullptr;
  for (int rank = 0; rank < RANKS; ++rank) {
    if (can_stall) gpu->set_condition(j.other_streams[rank], tutti::test::Condition::stalled);
    OK(ncclAllReduce(j.in[rank], j.out[rank] + count, part, ncclInt, ncclSum, j.comms[rank], j.other_streams[rank]));
  }
  EACH_RANK({
    const int next = (rank + 1) % RANKS;
    const int previous = (rank + RANKS - 1) % RANKS;
    OK(ncclSend(j.in[rank], part, ncclInt, next, j.comms[rank], j.streams[rank]));
    OK(ncclSend(j.out[rank] + count, part, ncclInt, next, j.comms[rank], j.other_streams[rank]));
    OK(ncclSend(j.in[rank] + 2 * part, part, ncclInt, next, j.comms[rank], j.streams[rank]));
    for (int i = 0; i < 3; ++i)
      OK(ncclRecv(j.out[rank] + i * part, part, ncclInt, previous, j.comms[rank], j.other_streams[rank]));
  });
  for (int rank = 0; can_stall && rank < RANKS; ++rank)
    gpu->set_condition(j.other_streams[rank], tutti::test::Condition::healthy);
  for (int rank = 0; rank < RANKS; ++rank) {
    gpu->download(j.other_streams[rank], j.on_host, j.out[rank], 3 * part * sizeof(int));
    for (int i = 0; i < 3 * part; ++i)
      EXPECT(j.on_host[i] == (i / part == 1 ? total(i - part) : element((rank + RANKS - 1) % RANKS, i)));
  }
}

void the_last_of_overlapping_receives_wins(Job& j) {
  constexpr int middle = count / 3, length = 101;
  EACH_RANK({
    OK(ncclSend(j.in[rank], count, ncclInt, (rank + 1) % RANKS, j.comms[rank], j.streams[rank]));
    OK(ncclRecv(j.out[rank], count, ncclInt, (rank + 2) % RANKS, j.comms[rank], j.streams[rank]));
    OK(ncclSend(j.in[rank], length, ncclInt, (rank + 2) % RANKS, j.comms[rank], j.streams[rank]));
    OK(ncclRecv(j.out[rank] + middle, length, ncclInt, (rank + 1) % RANKS, j.comms[rank], j.streams[rank]));
  });
  j.expect_out(count, [](int rank, int i) {
    return i >= middle && i < middle + length ? element((rank + 1) % RANKS, i - middle)
                                              : element((rank + 2) % RANKS, i);
  });
}

// The other stream makes what the group call sends, and then uses what that has received.
void transfers_span_the_branches_of_a_graph(Job& j) {
  if (probe == nullptr) return;
  constexpr int length = 1001;
  void* graphs[RANKS];
  for (int rank = 0; rank < RANKS; ++rank) {
    int *sum = j.out[rank] + count, *received = sum + length;
    ncclComm_t comm = j.comms[rank];
    gpu->begin_capture(j.streams[rank]);
    probe->branch_capture(j.streams[rank], j.other_streams[rank]);
    OK(ncclAllReduce(j.in[rank], sum, length, ncclInt, ncclSum, comm, j.other_streams[rank]));
    OK(ncclGroupStart());
    OK(ncclRecv(received, length, ncclInt, (rank + RANKS - 1) % RANKS, comm, j.streams[rank]));
    OK(ncclSend(sum, length, ncclInt, (rank + 1) % RANKS, comm, j.other_streams[rank]));
    OK(ncclGroupEnd());
    OK(ncclAllReduce(received, j.out[rank], length, ncclInt, ncclSum, comm, j.other_streams[rank]));
    gpu->destroy_graph(gpu->end_capture(j.other_streams[rank]));
    graphs[rank] = gpu->end_capture(j.streams[rank]);
  }
  for (const int offset : {1, 2, 0}) {
    for (int rank = 0; rank < RANKS; ++rank) j.fill(rank, offset);
    for (int rank = 0; rank < RANKS; ++rank) gpu->launch_graph(graphs[rank], j.streams[rank]);
    j.expect_out(length, [&](int, int i) { return RANKS * (total(i) + RANKS * offset); });
  }
  for (void* graph : graphs) gpu->destroy_graph(graph);
}

void streams_that_are_not_captured_together_fail_their_communicator(Job& j) {
  for (const bool captures_both : {false, true}) {
    const char* reason = captures_both ? "different graphs" : "only some are being captured";
    ncclComm_t children[RANKS];
    EACH_RANK(OK(ncclCommSplit(j.comms[rank], 0, rank, &children[rank], nullptr)));
    gpu->begin_capture(j.streams[0]);
    if (captures_both) gpu->begin_capture(j.other_streams[0]);
    OK(ncclGroupStart());
    OK(ncclSend(j.in[0], 1, ncclInt, 0, children[0], j.streams[0]));
    OK(ncclRecv(j.out[0], 1, ncclInt, 0, children[0], j.other_streams[0]));
    GIVES(ncclGroupEnd(), ncclInvalidArgument, reason);
    if (captures_both) gpu->destroy_graph(gpu->end_capture(j.other_streams[0]));
    gpu->destroy_graph(gpu->end_capture(j.streams[0]));
    GIVES(settle(children[0]), ncclRemoteError, reason);
    EACH_RANK(OK(ncclCommDestroy(children[rank])));
  }
}

void a_short_send_does_not_wait_for_its_receive(Job& j) {
  constexpr int length = 128;
  for (int rank = 0; rank < RANKS; ++rank) {
    OK(ncclSend(j.in[rank], length, ncclInt, (rank + 1) % RANKS, j.comms[rank], j.streams[rank]));
    gpu->download(j.streams[rank], j.on_host, j.in[rank], sizeof(int));
  }
  for (int rank = 0; rank < RANKS; ++rank)
    OK(ncclRecv(j.out[rank], length, ncclInt, (rank + RANKS - 1) % RANKS, j.comms[rank], j.streams[rank]));
  j.expect_out(length, [](int rank, int i) { return element((rank + RANKS - 1) % RANKS, i); });
}

// The child's context lives on in its parent, so only the rank itself can tell that it has left.
void abort_fails_only_the_calls_that_need_that_rank(Job& j) {
  for (const bool is_collective : {false, true}) {
    ncclComm_t children[RANKS];
    EACH_RANK(OK(ncclCommSplit(j.comms[rank], 0, rank, &children[rank], nullptr)));
    OK(ncclRecv(j.out[2], count, ncclInt, 0, children[2], j.streams[2]));
    OK(ncclCommAbort(children[2]));
    OK(ncclSend(j.in[0], count, ncclInt, 1, children[0], j.streams[0]));
    OK(ncclRecv(j.out[1], count, ncclInt, 0, children[1], j.streams[1]));
    gpu->download(j.streams[1], j.on_host, j.out[1], count * sizeof(int));
    for (int i = 0; i < count; ++i) EXPECT(j.on_host[i] == element(0, i));
    for (int rank = 0; rank < 2; ++rank) OK(settle(children[rank]));

    OK(is_collective ? ncclBcast(j.out[1], count, ncclInt, 2, children[1], j.streams[1])
                     : ncclRecv(j.out[1], count, ncclInt, 2, children[1], j.streams[1]));
    if (is_collective) ncclBcast(j.out[0], count, ncclInt, 2, children[0], j.streams[0]);
    gpu->download(j.streams[1], j.on_host, j.out[1], sizeof(int));
    GIVES(settle(children[1]), ncclRemoteError, "has left the group: ncclCommAbort was called.");
    for (int rank = 0; rank < 2; ++rank) OK(ncclCommAbort(children[rank]));
  }
}

void a_missing_device_fails_every_rank(Job&) {
  ncclComm_t comms[2];
  const int listed[] = {0, 1000};
  EXPECT(ncclCommInitAll(comms, 2, listed) != ncclSuccess);
  EXPECT(comms[0] == nullptr && comms[1] == nullptr);
}

// `count` is beyond one shot, where the survivors could complete from what rank 0 has pushed.
void abort_ends_kernels_and_survivors_go_on(Job& j) {
  int absent = 2;
  for (int rank = 0; rank < absent; ++rank)
    OK(ncclAllReduce(j.in[rank], j.out[rank], count, ncclInt, ncclSum, j.comms[rank], j.streams[rank]));
  OK(settle(j.comms[1]));
  OK(ncclCommAbort(j.comms[0]));
  j.comms[0] = nullptr;
  // Rank 1 may be waiting for this rank only, or may have failed the communicator already.
  ncclAllReduce(j.in[absent], j.out[absent], count, ncclInt, ncclSum, j.comms[absent], j.streams[absent]);
  gpu->download(j.streams[1], j.on_host, j.out[1], sizeof(int));
  GIVES(settle(j.comms[1]), ncclRemoteError, "rank 0");

  int aborted = 0;
  ncclComm_t pair[RANKS];
  EACH_RANK(if (rank != aborted)
                OK(ncclCommShrink(j.comms[rank], &aborted, 1, &pair[rank], nullptr, NCCL_SHRINK_ABORT)));
  EACH_RANK(if (rank != aborted)
                OK(ncclAllReduce(j.in[rank], j.out[rank], 1, ncclInt, ncclSum, pair[rank], j.streams[rank])));
  for (int rank = 1; rank < RANKS; ++rank) {
    gpu->download(j.streams[rank], j.on_host, j.out[rank], sizeof(int));
    EXPECT(j.on_host[0] == element(1, 0) + element(2, 0));
  }
  EACH_RANK(if (rank != aborted) OK(ncclCommDestroy(pair[rank])));
}

#define RUN(scenario) (std::puts(#scenario), std::fflush(stdout), scenario(job))

void run_scenarios(bool has_own_gpus) {
  Job job(has_own_gpus);
  RUN(calls_return_before_the_other_ranks_make_theirs);
  RUN(communicators_that_share_a_stream_agree_on_an_order);
  RUN(a_graph_reads_its_input_and_its_scalar_at_each_replay);
  RUN(buffers_register_with_many_communicators);
  RUN(a_registration_may_span_allocations);
  RUN(host_buffers_block_and_do_not_mix);
  RUN(transfers_span_several_streams);
  RUN(the_last_of_overlapping_receives_wins);
  RUN(transfers_span_the_branches_of_a_graph);
  RUN(streams_that_are_not_captured_together_fail_their_communicator);
  RUN(a_short_send_does_not_wait_for_its_receive);
  RUN(abort_fails_only_the_calls_that_need_that_rank);
  RUN(a_missing_device_fails_every_rank);
  RUN(abort_ends_kernels_and_survivors_go_on);
}

}  // namespace

int main(int argc, char** argv) {
  EXPECT(argc == 2);
  void* library = dlopen(argv[1], RTLD_NOW);
  EXPECT(library != nullptr);
  gpu = static_cast<const tutti::test::TestDriver*>(dlsym(library, "tutti_test_driver"));
  probe = static_cast<const tutti::test::EmulatedProbe*>(dlsym(library, "tutti_test_probe"));
  if (const char* reason = gpu->why_unusable()) {
    std::printf("Skipped: there is no GPU: %s\n", reason);
    return 77;
  }
  alarm(deadline_seconds);
  run_scenarios(false);
  const bool is_emulated = gpu->set_condition != nullptr;
  if (is_emulated) run_scenarios(true);
}
