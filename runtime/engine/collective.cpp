#include "engine/collective.h"

#include "engine/board_call.h"
#include "engine/integer_average.h"
#include "engine/interpreter.h"
#include "engine/network_reduction.h"
#include "engine/short_call.h"

namespace tutti {
namespace {

[[gnu::always_inline]] inline void run_by_its_path(Communicator& communicator, Communicator::Turn& turn,
                                                   const Call& call, const Signature& signature, Runner runner) {
  const Decision& decision = plan_for(communicator, turn, call, signature, runner);
  if (decision.path == Path::short_call) {
    ShortCall(communicator, turn, call, signature, runner).run(decision.prepared->plan, decision.reduce);
  } else if (decision.path == Path::interpreter || !run_on_boards(communicator, turn, call, signature, runner)) {
    interpret(communicator, turn, signature, call, decision, runner);
  }
}

struct HostAverage {
  void split(std::byte* limbs, const std::byte* in, size_t count) const {
    kernels::split_into_limbs(type, ranks, limbs, in, count);
  }
  void sum(const Call& call) const {
    try {
      run_by_its_path(communicator, turn, call, signature, runner);
    } catch (...) {
      // Here, since the limbs must outlive the transfers that are given up.
      turn.begin(signature);
      Driver(communicator, runner).give_up(signature, turn.transfers());
    }
  }
  void divide(std::byte* out, const std::byte* sums, size_t count) const {
    kernels::divide_limbs(type, ranks, out, sums, count);
  }

  Communicator& communicator;
  Communicator::Turn& turn;
  const Signature& signature;
  Runner runner;
  tutti_type_t type;
  uint32_t ranks;
};

[[gnu::noinline]] void average_integers(Communicator& communicator, Communicator::Turn& turn, const Call& call,
                                        const Signature& signature, Runner runner) {
  const Membership& group = communicator.group();
  const BufferPool::Lease limbs = communicator.services().scratch.borrow();
  HostAverage executor{communicator, turn, signature, runner, call.type, static_cast<uint32_t>(group.size())};
  LimbWindow(call, group.world_ranks.size(), static_cast<size_t>(group.rank), limbs.get()).run(executor);
}

}  // namespace

void run_collective(Communicator& communicator, const Call& call, const Ticket& ticket, Runner runner) {
  Communicator::Turn turn(communicator, ticket);
  communicator.group().check();
  const Signature signature = signature_of(call, ticket);
  TUTTI_TRACE(communicator.services().log, Subsystem::group, "call #{} on \"{}\"", signature.sequence,
              communicator.group().name);
  try {
    if (call.averages_integers()) [[unlikely]] {
      average_integers(communicator, turn, call, signature, runner);
    } else {
      run_by_its_path(communicator, turn, call, signature, runner);
    }
  } catch (...) {
    turn.begin(signature);
    Driver(communicator, runner).give_up(signature, turn.transfers());
  }
  turn.complete(signature);
}

}  // namespace tutti
