// Collectives, sends and receives: checked when the program makes them, and launched then or when its group call ends.
#pragma once

#include <memory>
#include <span>

#include "communicator.h"

namespace tutti::nccl {

enum class Kind { all_reduce, reduce, broadcast, all_gather, reduce_scatter, all_to_all, gather, scatter, send, recv };

// As the program gave them.
struct Arguments {
  Kind kind;
  const void* in;
  void* out;
  size_t count;
  DataType type;
  RedOp op;
  int peer;  // Or root.
  Handle communicator;
  NativeStream stream;
};

struct Call {
  explicit Call(const Arguments& arguments);
  bool is_transfer() const { return given.kind == Kind::send || given.kind == Kind::recv; }

  Arguments given;
  std::shared_ptr<Communicator> communicator;
  const Communicator::Place* place;
  tutti_type_t type;
  tutti_op_t op = TUTTI_SUM;
  std::shared_ptr<const Operator> premul_sum;
  bool is_on_gpu = false;
};

tutti_type_t translate_type(DataType type);

// Queues the GPU calls and completes the host calls. It reorders `calls`.
void launch(std::span<Call> calls);

}  // namespace tutti::nccl
