// MPI's side of the benchmark, as a module: each collective through the most direct call that MPI has for it.
// It has none for avg, reductions of narrow floats, or counts above INT_MAX. Its results are checked too, but wrong
// ones do not change the exit code.
#include <mpi.h>

#include <climits>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "contender.h"

namespace tutti::bench {
namespace {

void check_mpi(int result) {
  if (result == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(result, text, &length);
  throw std::runtime_error("an MPI call failed: " + std::string(text, length));
}

// MPI has no narrow floats, but can move them as integers.
MPI_Datatype mpi_type(tutti_type_t type, bool reduces) {
  MPI_Datatype float16 = reduces ? MPI_DATATYPE_NULL : MPI_UINT16_T;
  MPI_Datatype float8 = reduces ? MPI_DATATYPE_NULL : MPI_UINT8_T;
  const MPI_Datatype types[TUTTI_TYPE_COUNT] = {MPI_INT8_T,   MPI_UINT8_T, MPI_INT16_T,     MPI_UINT16_T, MPI_INT32_T,
                                                MPI_UINT32_T, MPI_INT64_T, MPI_UINT64_T,    float16,      float16,
                                                MPI_FLOAT,    MPI_DOUBLE,  MPI_LONG_DOUBLE, float8,       float8};
  return types[type];
}

MPI_Op mpi_op(tutti_op_t op) {
  const MPI_Op ops[TUTTI_OP_COUNT] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_OP_NULL, MPI_BAND, MPI_BOR, MPI_BXOR};
  return ops[op];
}

class MpiContender final : public Contender {
 public:
  // Tutti would start MPI with support for threads, whose locks slow Open MPI down.
  MpiContender() { check_mpi(MPI_Init(nullptr, nullptr)); }
  ~MpiContender() override {
    if (std::uncaught_exceptions() == 0) MPI_Finalize();
  }

  std::string description() const override {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;
    check_mpi(MPI_Get_library_version(text, &length));
    return {text, std::strcspn(text, ",\n")};
  }

  bool prepare(const Call& call) override {
    const bool reduces = call.collective.reduces();
    type_ = mpi_type(call.type, reduces);
    op_ = mpi_op(call.op);
    if (type_ == MPI_DATATYPE_NULL || (reduces && op_ == MPI_OP_NULL)) return false;
    if ((call.collective.uneven ? call.count * call.ranks : call.count) > INT_MAX) return false;
    check_mpi(MPI_Type_size(type_, &element_bytes_));
    counts_.assign(call.counts.begin(), call.counts.end());
    offsets_.assign(call.offsets.begin(), call.offsets.end());
    return true;
  }

  void begin_round(const Call& call) override {
    open_receives_.resize(call.open_receives);
    int tag = 0;
    for (OpenReceive& open : open_receives_)
      check_mpi(MPI_Irecv(&open.byte, 1, MPI_UINT8_T, call.previous_rank(), ++tag, MPI_COMM_WORLD, &open.request));
  }

  void end_round() override {
    for (OpenReceive& open : open_receives_) {
      check_mpi(MPI_Cancel(&open.request));
      check_mpi(MPI_Wait(&open.request, MPI_STATUS_IGNORE));
    }
  }

  void run(const Call& call, int root) override {
    check_mpi(call.collective.uneven ? uneven(call, root) : even(call, root));
  }

  const std::byte* result(const Call& call) const override {
    return call.collective.pattern == Pattern::reduce_scatter ? scattered_result(call) : call.out;
  }

  void barrier() override { check_mpi(MPI_Barrier(MPI_COMM_WORLD)); }

 private:
  struct OpenReceive {
    MPI_Request request;
    uint8_t byte;
  };

  // MPI leaves the result of a reduce-scatter in place at the start of the buffer, not in the rank's block.
  static std::byte* scattered_result(const Call& call) { return call.in_place ? call.in : call.out; }
  static void* source(const Call& call) { return call.in_place ? MPI_IN_PLACE : call.in; }
  static void* rooted_source(const Call& call, int root) { return call.rank == root ? source(call) : call.in; }
  static void* rooted_target(const Call& call, int root) {
    return call.in_place && call.rank == root ? MPI_IN_PLACE : call.out;
  }

  // MPI_Bcast has one buffer. The root fills its own output last, so that the others need not wait for the copy.
  int broadcast(const Call& call, int root) const {
    const bool copies = call.rank == root && !call.in_place;
    const int status =
        MPI_Bcast(copies ? call.in : call.out, static_cast<int>(call.count), type_, root, MPI_COMM_WORLD);
    if (copies) std::memcpy(call.out, call.in, call.count * element_bytes_);
    return status;
  }

  int exchange(const Call& call) const {
    const int count = static_cast<int>(call.count);
    MPI_Request requests[2];
    check_mpi(MPI_Irecv(call.out, count, type_, call.previous_rank(), 0, MPI_COMM_WORLD, &requests[0]));
    check_mpi(MPI_Isend(call.in, count, type_, call.next_rank(), 0, MPI_COMM_WORLD, &requests[1]));
    return MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  }

  int even(const Call& call, int root) const {
    const int count = static_cast<int>(call.count);
    switch (call.collective.pattern) {
      case Pattern::all_reduce:
        return MPI_Allreduce(source(call), call.out, count, type_, op_, MPI_COMM_WORLD);
      case Pattern::reduce:
        return MPI_Reduce(rooted_source(call, root), call.rank == root ? call.out : nullptr, count, type_, op_, root,
                          MPI_COMM_WORLD);
      case Pattern::broadcast:
        return broadcast(call, root);
      case Pattern::all_gather:
        return MPI_Allgather(source(call), count, type_, call.out, count, type_, MPI_COMM_WORLD);
      case Pattern::reduce_scatter:
        return MPI_Reduce_scatter_block(source(call), scattered_result(call), count, type_, op_, MPI_COMM_WORLD);
      case Pattern::all_to_all:
        return MPI_Alltoall(source(call), count, type_, call.out, count, type_, MPI_COMM_WORLD);
      case Pattern::gather:
        return MPI_Gather(rooted_source(call, root), count, type_, call.out, count, type_, root, MPI_COMM_WORLD);
      case Pattern::scatter:
        return MPI_Scatter(call.in, count, type_, rooted_target(call, root), count, type_, root, MPI_COMM_WORLD);
      case Pattern::send_recv:
        return MPI_Sendrecv(call.in, count, type_, call.next_rank(), 0, call.out, count, type_, call.previous_rank(), 0,
                            MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      case Pattern::scan:
        return MPI_Scan(source(call), call.out, count, type_, op_, MPI_COMM_WORLD);
      case Pattern::exclusive_scan:
        return MPI_Exscan(source(call), call.out, count, type_, op_, MPI_COMM_WORLD);
      case Pattern::exchange:
        return exchange(call);
      case Pattern::barrier:
        break;
    }
    return MPI_Barrier(MPI_COMM_WORLD);
  }

  int uneven(const Call& call, int root) const {
    const int* counts = counts_.data();
    const int* offsets = offsets_.data();
    const int own_count = counts[call.rank];
    switch (call.collective.pattern) {
      case Pattern::all_gather:
        return MPI_Allgatherv(source(call), own_count, type_, call.out, counts, offsets, type_, MPI_COMM_WORLD);
      case Pattern::reduce_scatter:
        return MPI_Reduce_scatter(source(call), scattered_result(call), counts, type_, op_, MPI_COMM_WORLD);
      case Pattern::gather:
        return MPI_Gatherv(rooted_source(call, root), own_count, type_, call.out, counts, offsets, type_, root,
                           MPI_COMM_WORLD);
      case Pattern::scatter:
        return MPI_Scatterv(call.in, counts, offsets, type_, rooted_target(call, root), own_count, type_, root,
                            MPI_COMM_WORLD);
      default:
        return MPI_Alltoallv(source(call), counts, offsets, type_, call.out, counts, offsets, type_, MPI_COMM_WORLD);
    }
  }

  MPI_Datatype type_ = MPI_DATATYPE_NULL;
  MPI_Op op_ = MPI_OP_NULL;
  int element_bytes_ = 0;
  std::vector<int> counts_;
  std::vector<int> offsets_;
  std::vector<OpenReceive> open_receives_;
};

}  // namespace
}  // namespace tutti::bench

tutti::bench::Contender* tutti_bench_new_mpi_contender() { return new tutti::bench::MpiContender; }
