#include "health/group_state.h"

namespace tutti {

std::set<int> neighbours_in(std::span<const int> members, int place) {
  const auto size = static_cast<int>(members.size());
  std::set<int> neighbours;
  for (int distance = 1; distance < size; distance *= 2) {
    neighbours.insert(members[(place + distance) % size]);
    neighbours.insert(members[(place + size - distance) % size]);
  }
  return neighbours;
}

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
  links_.for_each(Lane::point_to_point, [&](int peer, const Link& open) {
    report.transfer_counts.push_back({world_rank_of(peer), open.sends.issued, open.receives.issued});
  });
  return report;
}

}  // namespace tutti
