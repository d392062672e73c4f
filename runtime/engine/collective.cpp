#include "engine/collective.h"

#include "engine/board_call.h"
#include "engine/interpreter.h"
#include "engine/network_reduction.h"
#include "engine/short_call.h"

namespace tutti {

void run_collective(Communicator& communicator, const Call& call, const Ticket& ticket, Runner runner) {
  Communicator::Turn turn(communicator, ticket);
  communicator.group().check();
  const Signature signature = signature_of(call, ticket.sequence);
  TUTTI_TRACE(communicator.services().log, Subsystem::group, "call #{} on \"{}\"", ticket.sequence,
              communicator.group().name);
  try {
    const Decision& decision = plan_for(communicator, turn, call, signature, runner);
    if (decision.path == Path::short_call) {
      ShortCall(communicator, turn, call, signature, runner).run(decision.prepared->plan, decision.reduce);
    } else if (decision.path == Path::interpreter || !run_on_boards(communicator, turn, call, signature, runner)) {
      interpret(communicator, turn, signature, call, decision, runner);
    }
  } catch (...) {
    turn.begin(signature);
    Driver(communicator, runner).give_up(signature, turn.transfers());
  }
  turn.complete(signature);
}

}  // namespace tutti
