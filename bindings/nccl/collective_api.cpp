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
        std::make_shared<Operator>(scalar, translate_type(type), residence == scalar_on_device));
  });
}

NCCL_FUNCTION(Result, ncclRedOpDestroy, RedOp op, Handle comm) {
  return guarded(__func__, [&] {
    if (op >= 0 && op < built_in_op_count) fail(Result::invalid_argument, "A built-in operator cannot be destroyed.");
    find_communicator(comm)->remove_operator(op);
  });
}

}  // namespace tutti::nccl
