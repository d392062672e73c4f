#include "engine/driver.h"

#include "health/call_text.h"
#include "health/watchdog.h"

namespace tutti {
namespace {

constexpr Duration time_for_a_verdict = 1500ms;

}  // namespace

void Driver::give_up(const Signature& call, std::span<Transfer> transfers) {
  // The buffers are freed even where there is no memory left to describe the failure.
  struct Abandon {
    std::span<Transfer> transfers;
    ~Abandon() {
      for (Transfer& transfer : transfers) {
        if (!transfer.done && has_its_turn(transfer)) transfer.link->abandon(transfer);
        transfer.done = true;
      }
    }
  } const abandon{transfers};

  const GroupState& group = communicator_.group();
  try {
    throw;
  } catch (const SignatureMismatch& mismatch) {
    const std::string sentence =
        describe_mismatch(group.name, mismatch.peer, mismatch.theirs, group.rank, mismatch.ours);
    if (call.kind != CallKind::transfer) {
      // Two ranks cannot tell which of them is the odd one, so the watchdog asks the others first.
      communicator_.services().watchdog.report_mismatch(
          group.id, std::min(mismatch.ours.sequence, mismatch.theirs.sequence), sentence);
      for (Stopwatch waited; !group.has_failed() && waited.lap() < time_for_a_verdict;)
        std::this_thread::sleep_for(200us);
    }
    communicator_.fail({TUTTI_ERROR_MISMATCH, sentence});
  } catch (...) {
    const Error error = current_error();
    communicator_.fail({error.code(), fmt::format("{}: {}", describe_call(call, group.name), error.what())});
  }
  group.throw_cause();
}

}  // namespace tutti
