#include "health/group_state.h"

namespace tutti {

void GroupState::throw_cause() const {
  was_told_ = true;
  throw cause();
}

Error GroupState::cause() const { return {cause_->code(), cause_->what()}; }

GroupReport GroupState::report(const ReportRequest& request) const {
  GroupReport report{id,
                     name,
                     rank,
                     size(),
                     begun_.load(std::memory_order_acquire),
                     completed(),
                     refused_.load(std::memory_order_relaxed),
                     has_failed() ? cause_->what() : "",
                     collectives_.recent(CallLog::capacity),
                     transfers_.recent(request.depth)};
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
  for (int peer = 0; peer < size(); ++peer) {
    if (const Link* found = link(Lane::point_to_point, peer).load(std::memory_order_acquire)) {
      report.transfer_counts.push_back({world_rank_of(peer), found->sends.issued, found->receives.issued});
    }
  }
  return report;
}

}  // namespace tutti
