#include "health/group_state.h"

#include "support/text.h"

namespace tutti {

void GroupState::throw_cause() const {
  was_told_ = true;
  throw Error(cause());
}

void GroupState::note_refused(uint64_t sequence, std::string_view reason) noexcept {
  const std::lock_guard lock(mutex_);
  if (refusals_.last == 0 || sequence != refusals_.last + 1) {
    refusals_ = {.first = sequence};
    reason.copy(refusals_.reason.data(), refusals_.reason.size() - 1);
  }
  refusals_.last = sequence;
}

GroupReport GroupState::report(const ReportRequest& request) const {
  const Refusals refusals = [&] {
    const std::lock_guard lock(mutex_);
    return refusals_;
  }();
  GroupReport report{id,
                     name,
                     rank,
                     size(),
                     begun_.load(std::memory_order_acquire),
                     completed(),
                     refusals.last,
                     has_failed() ? cause_->what() : "",
                     collectives_.recent(CallLog::capacity),
                     transfers_.recent(request.depth),
                     {},
                     refusals.last - refusals.first,
                     printable(refusals.reason.data(), refusals.reason.size() - 8)};
  size_t newer = report.collectives.size();
  std::erase_if(report.collectives, [&](const CallRecord& call) {
    const uint64_t sequence = call.signature.sequence;
    return newer-- > request.depth && sequence != report.completed &&
           !(id == request.group_id && sequence == request.sequence);
  });
  const int64_t now = coarse_milliseconds();
  for (std::vector<CallRecord>* lane : {&report.collectives, &report.transfers}) {
    for (CallRecord& call : *lane) call.milliseconds = now - call.milliseconds;
  }
  links_.for_each(Lane::host_transfers, [&](int peer, const Link& open) {
    report.transfer_counts.push_back({world_rank_of(peer), open.sends.issued, open.receives.issued});
  });
  const std::lock_guard lock(mutex_);
  report.transfer_counts.insert(report.transfer_counts.end(), gpu_transfers_.begin(), gpu_transfers_.end());
  return report;
}

}  // namespace tutti
