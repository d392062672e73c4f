// nccl-tests with -g 3 -m 2, and with -G 1 at the largest size: one thread drives every GPU. Unlike it, this checks the
// in-place pass of the exchanges too.
#include <deque>

#include "clients.h"

namespace {

// For each rank. The last makes the in-place exchanges outgrow their first memory.
constexpr int counts[] = {1, 5003, 180001};
constexpr int most = RANKS * counts[2];

struct Gpu {
  Stream stream;
  Tensor in{most};
  Tensor out{most};
};

struct Benchmark {
  void (*call)(const int* in, int* out, int count, int rank, ncclComm_t comm, cudaStream_t stream);
  int blocks;
  int (*expected)(int rank, int count, int index);
  int largest_count;
};

constexpr Benchmark all_reduce{[](const int* in, int* out, int count, int, ncclComm_t comm, cudaStream_t stream) {
                                 OK(ncclAllReduce(in, out, count, ncclInt, ncclSum, comm, stream));
                               },
                               1, [](int, int, int index) { return total(index); }, counts[1]};

constexpr Benchmark send_receive{
    [](const int* in, int* out, int count, int rank, ncclComm_t comm, cudaStream_t stream) {
      OK(ncclGroupStart());
      OK(ncclSend(in, count, ncclInt, next_of(rank), comm, stream));
      OK(ncclRecv(out, count, ncclInt, previous_of(rank), comm, stream));
      OK(ncclGroupEnd());
    },
    1, [](int rank, int, int index) { return element(previous_of(rank), index); }, counts[1]};

// Blocks are received in the opposite order, so that a rank's block to itself moves too.
constexpr Benchmark all_to_all_v{
    [](const int* in, int* out, int count, int, ncclComm_t comm, cudaStream_t stream) {
      OK(ncclGroupStart());
      for (int peer = 0; peer < RANKS; ++peer) {
        OK(ncclSend(in + peer * count, count, ncclInt, peer, comm, stream));
        OK(ncclRecv(out + (RANKS - 1 - peer) * count, count, ncclInt, peer, comm, stream));
      }
      OK(ncclGroupEnd());
    },
    RANKS,
    [](int rank, int count, int index) { return element(RANKS - 1 - index / count, rank * count + index % count); },
    counts[2]};

void run_pass(const Benchmark& benchmark, const std::deque<Gpu>& gpus, const ncclComm_t* comms, int count,
              bool is_in_place) {
  const auto input = [&](int rank) -> const Tensor& { return is_in_place ? gpus[rank].out : gpus[rank].in; };
  const auto start = [&] {
    EACH_RANK(
        benchmark.call(input(rank).data, gpus[rank].out.data, count, rank, comms[rank], gpus[rank].stream.native));
  };
  const bool is_captured = count == benchmark.largest_count;
  if (!is_captured) {
    start();
    // As at the sizes where the iterations of a group call have to share their buffers.
    OK(ncclGroupStart());
    for (int iteration = 0; iteration < 2; ++iteration) start();
    OK(ncclGroupEnd());
  }

  void* graphs[RANKS] = {};
  for (int rank = 0; rank < RANKS; ++rank) {
    input(rank).fill(gpus[rank].stream, [&](int i) { return element(rank, i); });
    if (is_captured) gpu->begin_capture(gpus[rank].stream.native);
  }
  start();
  for (int rank = 0; is_captured && rank < RANKS; ++rank) {
    graphs[rank] = gpu->end_capture(gpus[rank].stream.native);
    gpu->launch_graph(graphs[rank], gpus[rank].stream.native);
  }
  for (int rank = 0; rank < RANKS; ++rank) {
    gpus[rank].out.expect_values(gpus[rank].stream, benchmark.blocks * count,
                                 [&](int i) { return benchmark.expected(rank, count, i); });
    OK(settle(comms[rank]));
    if (is_captured) gpu->destroy_graph(graphs[rank]);
  }
}

}  // namespace

void nccl_tests_run_out_of_place_and_in_place() {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  std::deque<Gpu> gpus;
  ncclComm_t comms[RANKS];
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  EACH_RANK(select_gpu(rank); gpus.emplace_back(); OK(ncclCommInitRankConfig(&comms[rank], RANKS, id, rank, &config)));
  void* handles[RANKS];
  EACH_RANK(OK(ncclCommRegister(comms[rank], gpus[rank].out.data, gpus[rank].out.bytes(), &handles[rank])));

  for (const Benchmark& benchmark : {all_reduce, send_receive, all_to_all_v}) {
    for (const int count : counts) {
      if (count > benchmark.largest_count) break;
      for (const bool is_in_place : {false, true}) run_pass(benchmark, gpus, comms, count, is_in_place);
    }
  }
  for (int rank = 0; rank < RANKS; ++rank) {
    OK(ncclCommDeregister(comms[rank], handles[rank]));
    OK(ncclCommDestroy(comms[rank]));
  }
}
