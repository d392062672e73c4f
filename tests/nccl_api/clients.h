// What the replays of NCCL's clients share. Each makes a client's calls in its order, from init to exit. A rank is a
// thread with an emulated GPU of its own.
#pragma once

#include <barrier>
#include <functional>
#include <vector>

#include "checks.h"
#include "device/test_driver.h"

extern const tutti::test::TestDriver* gpu;

// The client's own way between ranks, such as MPI or a store.
class Rendezvous {
 public:
  void meet() { barrier_.arrive_and_wait(); }
  // Rank 0 makes it.
  ncclUniqueId share_id(int rank);

 private:
  std::barrier<> barrier_{RANKS};
  ncclUniqueId id_{};
};

void run_ranks(const std::function<void(int rank, Rendezvous& store)>& body);
void select_gpu(int device);

// A stream of the current GPU.
struct Stream {
  Stream() : native(static_cast<cudaStream_t>(gpu->create_stream())) {}
  ~Stream() { gpu->destroy_stream(native); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  cudaStream_t native;
};

// As from cudaMalloc. Both functions follow the stream's work, and take the value of each index.
struct Tensor {
  explicit Tensor(int length) : count(length), data(static_cast<int*>(gpu->allocate(bytes()))) {}
  ~Tensor() { gpu->release(data); }
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;

  size_t bytes() const { return count * sizeof(int); }
  void fill(const Stream& stream, const std::function<int(int)>& value) const;
  void expect_values(const Stream& stream, int length, const std::function<int(int)>& value) const;

  const int count;
  int* const data;
};

inline int element(int rank, int index) { return RANKS * index + rank; }
inline int total(int index) { return element(0, index) + element(1, index) + element(2, index); }
inline int next_of(int rank) { return (rank + 1) % RANKS; }
inline int previous_of(int rank) { return (rank + RANKS - 1) % RANKS; }

void nccl_tests_run_out_of_place_and_in_place();
void pytorch_trains_and_destroys_its_groups();
void pytorch_exits_while_rank_0_saves();
void pytorch_registers_every_segment_while_a_peer_waits();
void vllm_sleeps_between_replays();
