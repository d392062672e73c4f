// The first half of a monitored barrier, in which rank 0 learns who is missing.
#pragma once

#include <c10/util/StringUtil.h>

#include "transfers.h"

namespace tutti::pytorch {

// Rank 0 returns once all ranks have called, and otherwise fails the group. The others get the message that says so.
inline WorkPointer call_roll(const Peers& peers, Transfers& transfers, const Ticket& barrier, Milliseconds timeout,
                             bool names_all) {
  constexpr int tag = INT_MIN + 0x6d62;
  const auto start = [&](c10d::OpType type, int peer) {
    return transfers.start({{barrier.name.text, type}, barrier.sequence, no_record}, at::empty({0}, at::kByte), peer,
                           tag);
  };
  if (peers.rank != 0) return start(c10d::OpType::SEND, 0);

  std::vector<c10::intrusive_ptr<Transfer>> missing;
  for (int rank = 1; rank < peers.size; ++rank) missing.push_back(start(c10d::OpType::RECV, rank));
  for (Patience patience(timeout);; serve_program()) {
    std::erase_if(missing, [](const auto& answer) { return answer->isCompleted() && answer->wait(kNoTimeout); });
    if (missing.empty()) return {};
    if (patience.has_run_out()) break;
    std::this_thread::sleep_for(Patience::pause_after(patience.waited()));
  }
  std::vector<int> ranks;
  for (const auto& answer : missing) {
    if (names_all || ranks.empty()) ranks.push_back(answer->sourceRank());
  }
  // Programs look for Gloo's words.
  const std::string reason =
      c10::str(peers.describe(barrier.name.text), names_all ? "Ranks " : "Rank ", c10::Join(", ", ranks),
               " failed to pass monitoredBarrier in ", timeout.count(), " ms.");
  tutti_group_abort(peers.group, reason.c_str());
  std::rethrow_exception(backend_error(reason));
}

}  // namespace tutti::pytorch
