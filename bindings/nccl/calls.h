// Collectives, sends and receives: checked when the program makes them, and launched then or when its group call ends.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "claim.h"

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
  explicit Call(const Arguments& arguments) noexcept : given(arguments), claim(given.communicator, traffic()) {}
  // Throws for a bad argument, and fills in the members after `claim`.
  void prepare();
  bool is_transfer() const { return given.kind == Kind::send || given.kind == Kind::recv; }
  Traffic traffic() const { return is_transfer() ? Traffic::transfer : Traffic::collective; }

  Arguments given;
  Claim claim;
  Communicator* communicator = nullptr;
  const Communicator::Place* place = nullptr;
  tutti_type_t type = TUTTI_UINT8;
  tutti_op_t op = TUTTI_SUM;
  std::shared_ptr<const Operator> premul_sum;
  bool is_on_gpu = false;
  std::vector<std::byte> snapshot;  // On the host, for the whole batch that it is the first of.
};

// For data that only moves, and for data whose values are read.
tutti_type_t translate_type(DataType type);
tutti_type_t translate_number_type(DataType type);

// Queues the GPU calls and completes the host calls. It reorders `calls`.
void launch(std::span<Call> calls);

}  // namespace tutti::nccl
