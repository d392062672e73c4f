// The first half of a monitored barrier, in which rank 0 learns who is missing.
#pragma once

#include <c10/util/StringUtil.h>

#include "transfers.h"

namespace tutti::pytorch {

class RollCall {
 public:
  RollCall(const Peers& peers, Transfers& transfers, const Ticket& barrier)
      : peers_(peers), transfers_(transfers), barrier_(barrier) {}

  // Each returns once all ranks have called, and otherwise fails the group.
  void lead(Milliseconds timeout, bool names_all) {
    Open answers;
    for (int rank = 1; rank < peers_.size; ++rank) answers.push_back(start(c10d::OpType::RECV, rank));
    await(std::move(answers), timeout, names_all);
    Open releases;
    for (int rank = 1; rank < peers_.size; ++rank) releases.push_back(start(c10d::OpType::SEND, rank));
    for (const auto& release : releases) release->wait(kNoTimeout);
  }

  // Its limit must outlast rank 0's, whose message says more.
  void answer(Milliseconds timeout) {
    await({start(c10d::OpType::SEND, 0), start(c10d::OpType::RECV, 0)}, timeout, /*names_all=*/false);
  }

 private:
  using Open = std::vector<c10::intrusive_ptr<Transfer>>;

  c10::intrusive_ptr<Transfer> start(c10d::OpType type, int peer) {
    constexpr int tag = INT_MIN + 0x6d62;
    return transfers_.start({{barrier_.name.text, type}, barrier_.sequence, no_record}, at::empty({0}, at::kByte), peer,
                            tag);
  }

  void await(Open missing, Milliseconds timeout, bool names_all) const {
    for (Patience patience(timeout);; serve_program()) {
      std::erase_if(missing, [](const auto& one) { return one->isCompleted() && one->wait(kNoTimeout); });
      if (missing.empty()) return;
      if (patience.has_run_out()) break;
      std::this_thread::sleep_for(Patience::pause_after(patience.waited()));
    }
    std::vector<int> ranks;
    for (const auto& one : missing) {
      if (names_all || ranks.empty()) ranks.push_back(one->sourceRank());
    }
    // Programs look for Gloo's words.
    const std::string reason =
        c10::str(peers_.describe(barrier_.name.text), names_all ? "Ranks " : "Rank ", c10::Join(", ", ranks),
                 " failed to pass monitoredBarrier in ", timeout.count(), " ms.");
    tutti_group_abort(peers_.group, reason.c_str());
    std::rethrow_exception(backend_error(reason));
  }

  const Peers& peers_;
  Transfers& transfers_;
  const Ticket& barrier_;
};

}  // namespace tutti::pytorch
