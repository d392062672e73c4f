#include "api/admission.h"

#include "health/call_text.h"

namespace tutti {

void refuse_collective(Communicator& communicator, Sequencer::Entry& entry, CallKind kind) {
  const GroupState& group = communicator.group();
  if (!entry.is_open()) throw;
  group.check();
  const Error error = current_error();
  communicator.await_replays();
  entry.refuse(error.what());
  throw Error(error.code(), describe_refusal(name_of(kind), group.name, group.rank, error.what()));
}

void refuse_transfers(Communicator& communicator, const char* name) {
  const GroupState& group = communicator.group();
  group.check();
  const Error error = current_error();
  const std::string sentence = describe_refusal(name, group.name, group.rank, error.what());
  communicator.fail({TUTTI_ERROR_ABORTED,
                     fmt::format("{} A refused send or receive aborts its group, since the peer's call would pair with "
                                 "the next one.",
                                 sentence)});
  throw Error(error.code(), sentence);
}

}  // namespace tutti
