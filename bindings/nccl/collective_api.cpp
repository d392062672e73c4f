// The exported collectives, sends and receives, and their operators.
#include "group_call.h"

namespace tutti::nccl {

NCCL_FUNCTION(Result, ncclAllReduce, const void* in, void* out, size_t count, DataType type, RedOp op, Handle comm,
              NativeStream stream) {
  return submit(__func__, {Kind::all_reduce, in, out, count, type, op, 0, comm, stream});
}

NCCL_FUNCTION(Result, ncclReduce, const void* in, void* out, size_t count, DataType type, RedOp op, int root,
              Handle comm, NativeStream stream) {
  return submit(__func__, {Kind::reduce, in, out, count, type, op, root, comm, stream});
}

NCCL_FUNCTION(Result, ncclReduceScatter, const void* in, void* out, size_t count, DataType type, RedOp op, Handle comm,
              NativeStream stream) {
  return submit(__func__, {Kind::reduce_scatter, in, out, count, type, op, 0, comm, stream});
}

NCCL_FUNCTION(Result, ncclBroadcast, const void* in, void* out, size_t count, DataType type, int root, Handle comm,
              NativeStream stream) {
  return submit(__func__, {Kind::broadcast, in, out, count, type, 0, root, comm, stream});
}

NCCL_FUNCTION(Result, ncclBcast, void* buffer, size_t count, DataType type, int root, Handle comm,
              NativeStream stream) {
  return submit(__func__, {Kind::broadcast, buffer, buffer, count, type, 0, root, comm, stream});
}

NCCL_FUNCTION(Result, ncclAllGather, const void* in, void* out, size_t count, DataType type, Handle comm,
              NativeStream stream) {
  return submit(__func__, {Kind::all_gather, in, out, count, type, 0, 0, comm, stream});
}

NCCL_FUNCTION(Result, ncclAlltoAll, const void* in, void* out, size_t count, DataType type, Handle comm,
              NativeStream stream) {
  return submit(__func__, {Kind::all_to_all, in, out, count, type, 0, 0, comm, stream});
}

// RCCL's spelling, and its uneven form.
NCCL_FUNCTION(Result, ncclAllToAll, const void* in, void* out, size_t count, DataType type, Handle comm,
              NativeStream stream) {
  return submit(__func__, {Kind::all_to_all, in, out, count, type, 0, 0, comm, stream});
}

// Sends and receives rather than tutti_all_to_all_v: a rank whose counts are all 0 could not tell whether the others
// make that call on the GPU or on the host.
NCCL_FUNCTION(Result, ncclAllToAllv, const char* in, const size_t* in_counts, const size_t* in_offsets, char* out,
              const size_t* out_counts, const size_t* out_offsets, DataType type, Handle comm, NativeStream stream) {
  Claim claim(comm, Traffic::transfer);
  std::vector<Call> calls;
  return groupable(__func__, [&] {
    const int size = find_communicator(comm)->place().size;
    const size_t element_bytes = tutti_type_size(translate_type(type));
    required(in_counts, "sendcounts");
    required(in_offsets, "sdispls");
    required(out_counts, "recvcounts");
    required(out_offsets, "rdispls");
    calls.reserve(2 * static_cast<size_t>(size));
    for (int peer = 0; peer < size; ++peer) {
      const char* from = in == nullptr ? nullptr : in + in_offsets[peer] * element_bytes;
      char* to = out == nullptr ? nullptr : out + out_offsets[peer] * element_bytes;
      calls.emplace_back(Arguments{Kind::send, from, nullptr, in_counts[peer], type, 0, peer, comm, stream});
      calls.emplace_back(Arguments{Kind::recv, nullptr, to, out_counts[peer], type, 0, peer, comm, stream});
    }
    claim.spend();  // Each of the calls has its own.
    for (Call& call : calls) call.prepare();
    submit(calls);
  });
}

NCCL_FUNCTION(Result, ncclGather, const void* in, void* out, size_t count, DataType type, int root, Handle comm,
              NativeStream stream) {
  return submit(__func__, {Kind::gather, in, out, count, type, 0, root, comm, stream});
}

NCCL_FUNCTION(Result, ncclScatter, const void* in, void* out, size_t count, DataType type, int root, Handle comm,
              NativeStream stream) {
  return submit(__func__, {Kind::scatter, in, out, count, type, 0, root, comm, stream});
}

NCCL_FUNCTION(Result, ncclSend, const void* in, size_t count, DataType type, int peer, Handle comm,
              NativeStream stream) {
  return submit(__func__, {Kind::send, in, nullptr, count, type, 0, peer, comm, stream});
}

NCCL_FUNCTION(Result, ncclRecv, void* out, size_t count, DataType type, int peer, Handle comm, NativeStream stream) {
  return submit(__func__, {Kind::recv, nullptr, out, count, type, 0, peer, comm, stream});
}

NCCL_FUNCTION(Result, ncclRedOpCreatePreMulSum, RedOp* op, void* scalar, DataType type, int residence, Handle comm) {
  return guarded(__func__, [&] {
    const auto communicator = find_communicator(comm);
    communicator->check_open();
    required(op, "op");
    if (residence != scalar_on_device && residence != scalar_on_host)
      fail(Result::invalid_argument, "{} is neither ncclScalarDevice nor ncclScalarHostImmediate.", residence);
    *op = communicator->add_operator(
        std::make_shared<Operator>(scalar, translate_number_type(type), residence == scalar_on_device));
  });
}

NCCL_FUNCTION(Result, ncclRedOpDestroy, RedOp op, Handle comm) {
  return guarded(__func__, [&] {
    if (op >= 0 && op < built_in_op_count) fail(Result::invalid_argument, "A built-in operator cannot be destroyed.");
    find_communicator(comm)->remove_operator(op);
  });
}

}  // namespace tutti::nccl
