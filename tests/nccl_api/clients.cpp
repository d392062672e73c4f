// Usage: nccl_clients EMULATED_DEVICE_LIBRARY
#include "clients.h"

#include <dlfcn.h>
#include <tutti/tutti.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

const tutti::test::TestDriver* gpu;

ncclUniqueId Rendezvous::share_id(int rank) {
  if (rank == 0) OK(ncclGetUniqueId(&id_));
  meet();
  const ncclUniqueId id = id_;
  meet();
  return id;
}

void select_gpu(int device) { EXPECT(tutti_device_set("emulated", device) == TUTTI_SUCCESS); }

void run_ranks(const std::function<void(int rank, Rendezvous& store)>& body) {
  Rendezvous store;
  std::jthread threads[RANKS];
  for (int rank = 0; rank < RANKS; ++rank) {
    threads[rank] = std::jthread([&, rank] {
      select_gpu(rank);
      body(rank, store);
    });
  }
}

void Tensor::fill(const Stream& stream, const std::function<int(int)>& value) const {
  std::vector<int> values(count);
  for (int i = 0; i < count; ++i) values[i] = value(i);
  gpu->upload(stream.native, data, values.data(), bytes());
}

void Tensor::expect_values(const Stream& stream, int length, const std::function<int(int)>& value) const {
  std::vector<int> values(length);
  gpu->download(stream.native, values.data(), data, length * sizeof(int));
  for (int i = 0; i < length; ++i) EXPECT(values[i] == value(i));
}

// The deadline lies before TUTTI_TIMEOUT, so a failure that only the timeout brings fails the test.
#define RUN(replay) (std::puts(#replay), std::fflush(stdout), alarm(500), replay())

int main(int argc, char** argv) {
  EXPECT(argc == 2);
  void* library = dlopen(argv[1], RTLD_NOW);
  EXPECT(library != nullptr);
  gpu = static_cast<const tutti::test::TestDriver*>(dlsym(library, "tutti_test_driver"));
  RUN(nccl_tests_run_out_of_place_and_in_place);
  RUN(pytorch_trains_and_destroys_its_groups);
  RUN(pytorch_exits_while_rank_0_saves);
  RUN(pytorch_registers_every_segment_while_a_peer_waits);
  RUN(vllm_sleeps_between_replays);
}
