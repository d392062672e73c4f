#include "engine/driver.h"

#include "health/call_text.h"

namespace tutti {

void Driver::give_up(const Signature& call, std::span<Transfer> transfers) {
  // The buffers are freed even where there is no memory left to describe the failure.
  struct Abandon {
    std::span<Transfer> transfers;
    ~Abandon() {
      for (Transfer& transfer : transfers) {
        if (!transfer.done && has_its_turn(transfer)) transfer.link->abandon(transfer);
      }
    }
  } const abandon{transfers};

  const GroupState& group = communicator_.group();
  try {
    throw;
  } catch (const SignatureMismatch& mismatch) {
    communicator_.fail(
        {TUTTI_ERROR_MISMATCH, describe_mismatch(group, mismatch.peer, mismatch.theirs, group.rank, mismatch.ours)});
  } catch (...) {
    const Error error = current_error();
    communicator_.fail({error.code(), fmt::format("{}: {}", describe_call(call, group), error.what())});
  }
  group.throw_cause();
}

}  // namespace tutti
