// PyTorch's ProcessGroupNCCL.
#include <sys/resource.h>

#include <chrono>
#include <cstdio>
#include <deque>
#include <thread>

#include "clients.h"

namespace {

constexpr int bucket_count = 10007;

// A communicator with its stream, and the watchdog that ends the process on any error.
class ProcessGroup {
 public:
  explicit ProcessGroup(ncclComm_t started) : comm(started) {
    OK(settle(comm));
    watchdog_ = std::jthread([this](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(5))) OK(settle(comm));
    });
  }

  void* register_segment(const Tensor& segment) {
    void* handle = nullptr;
    OK(ncclCommRegister(comm, segment.data, segment.bytes(), &handle));
    return handle;
  }

  // The error that the watchdog would find next.
  ncclResult_t stop_watchdog() {
    watchdog_ = {};
    return settle(comm);
  }

  ncclComm_t comm;
  Stream stream;

 private:
  std::jthread watchdog_;
};

ncclComm_t init(int rank, Rendezvous& store, int blocking) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocking;
  ncclComm_t comm = nullptr;
  GIVES(ncclCommInitRankConfig(&comm, RANKS, store.share_id(rank), rank, &config),
        blocking == 1 ? ncclSuccess : ncclInProgress, "");
  return comm;
}

// DistributedDataParallel's first broadcast, and one step.
void train(ProcessGroup& group, int rank, const Tensor& bucket) {
  bucket.fill(group.stream, [&](int i) { return element(rank, i); });
  OK(ncclBcast(bucket.data, bucket.count, ncclInt, 0, group.comm, group.stream.native));
  bucket.expect_values(group.stream, bucket.count, [](int i) { return element(0, i); });
  bucket.fill(group.stream, [&](int i) { return element(rank, i); });
  OK(ncclAllReduce(bucket.data, bucket.data, bucket.count, ncclInt, ncclSum, group.comm, group.stream.native));
  bucket.expect_values(group.stream, bucket.count, total);
}

}  // namespace

// With a device_id, so that new_group splits, and without blocking.
void pytorch_trains_and_destroys_its_groups() {
  run_ranks([](int rank, Rendezvous& store) {
    const Tensor bucket(bucket_count), activations(bucket_count);
    ProcessGroup world(init(rank, store, 0));
    world.register_segment(bucket);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t child = nullptr;
    GIVES(ncclCommSplit(world.comm, 0, rank, &child, &config), ncclInProgress, "");
    OK(settle(world.comm));
    ProcessGroup pipeline(child);
    pipeline.register_segment(bucket);
    train(world, rank, bucket);

    // batch_isend_irecv
    OK(ncclGroupStart());
    OK(ncclSend(bucket.data + rank, 100, ncclInt, next_of(rank), child, pipeline.stream.native));
    OK(ncclRecv(activations.data, 100, ncclInt, previous_of(rank), child, pipeline.stream.native));
    OK(ncclGroupEnd());
    activations.expect_values(pipeline.stream, 100, [&](int i) { return total(previous_of(rank) + i); });

    for (ProcessGroup* group : {&pipeline, &world}) {
      GIVES(ncclCommFinalize(group->comm), ncclInProgress, "");
      OK(group->stop_watchdog());
      OK(ncclCommDestroy(group->comm));
    }
  });
}

// The script omits destroy_process_group, so each rank aborts as it exits. Rank 1 has sent a figure to be saved.
void pytorch_exits_while_rank_0_saves() {
  run_ranks([](int rank, Rendezvous& store) {
    const Tensor bucket(bucket_count);
    ProcessGroup world(init(rank, store, 1));
    void* handle = world.register_segment(bucket);
    train(world, rank, bucket);
    if (rank == 0) {
      store.meet();
      // Any pause must do. This one gives a failure the time to arrive.
      std::this_thread::sleep_for(std::chrono::milliseconds(400));
      OK(ncclRecv(bucket.data, 1, ncclInt, 1, world.comm, world.stream.native));
      bucket.expect_values(world.stream, 1, [](int) { return total(5); });
    } else if (rank == 1) {
      OK(ncclSend(bucket.data + 5, 1, ncclInt, 0, world.comm, world.stream.native));
      bucket.expect_values(world.stream, 1, total);
    }
    OK(world.stop_watchdog());
    OK(ncclCommDeregister(world.comm, handle));
    OK(ncclCommAbort(world.comm));
    if (rank != 0) store.meet();
  });
}

// A registration that held a descriptor would run out of them, and one that waited for the peers would never end.
void pytorch_registers_every_segment_while_a_peer_waits() {
  rlimit before{};
  EXPECT(getrlimit(RLIMIT_NOFILE, &before) == 0);
  const rlimit tight{std::min<rlim_t>(1024, before.rlim_cur), before.rlim_max};
  EXPECT(setrlimit(RLIMIT_NOFILE, &tight) == 0);
  run_ranks([](int rank, Rendezvous& store) {
    const Tensor bucket(bucket_count);
    std::deque<Tensor> segments;
    while (rank == 0 && segments.size() < 2000) segments.emplace_back(128);
    ProcessGroup world(init(rank, store, 1));
    bucket.fill(world.stream, [&](int i) { return element(rank, i); });
    const auto all_reduce = [&] {
      OK(ncclAllReduce(bucket.data, bucket.data, bucket.count, ncclInt, ncclSum, world.comm, world.stream.native));
    };
    if (rank != 0) all_reduce();
    store.meet();
    if (rank == 0) {
      const auto start = std::chrono::steady_clock::now();
      std::vector<void*> handles;
      handles.reserve(segments.size());
      for (const Tensor& segment : segments) handles.push_back(world.register_segment(segment));
      for (void* handle : handles) OK(ncclCommDeregister(world.comm, handle));
      const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
      std::printf("  %.1f ms\n", taken.count());
      segments.clear();
      all_reduce();
    }
    bucket.expect_values(world.stream, bucket.count, total);
    OK(world.stop_watchdog());
    OK(ncclCommDestroy(world.comm));
  });
  EXPECT(setrlimit(RLIMIT_NOFILE, &before) == 0);
}
