#include "group/shrink_attempt.h"

#include "group/binomial_tree.h"
#include "support/text.h"

namespace tutti::shrink {
namespace {

// A killed process may still be closing its sockets, and a goodbye or a decision may be on its way.
constexpr int most_ballots_without_majority = 5;
constexpr Duration pause_without_majority = 250ms;
constexpr Duration pause_after_a_loss = 2ms;

// Two coordinators that cannot reach each other must not outbid each other for ever.
Duration pause_when_outbid() { return 20ms + random_value<uint8_t>() * 1ms; }

}  // namespace

Attempt::Attempt(Control& control, const Membership& group, Round& round, uint64_t last_completed, Duration timeout,
                 bool may_clear)
    : control_(control),
      group_(group),
      round_(round),
      last_completed_(last_completed),
      may_clear_(may_clear),
      contacts_(control, group.id, round.status, timeout) {}

void Attempt::advance(Duration now) {
  contacts_.set_time(now_ = now);
  for (const auto& [from, letter] : std::exchange(round_.inbox, {})) read(from, letter);
  if (has_lost_all_lower() && !is_coordinator() && now_ >= next_ballot_) begin_ballot();
  while (task_ && advance_task() && is_coordinator()) conclude_phase();
}

void Attempt::spread_decision() {
  std::set<int> audience = neighbours_in(group_.world_ranks, group_.rank);
  for (const int world_rank : contacts_.callers()) audience.insert(world_rank);
  for (int place = 0; place < group_.size(); ++place) {
    if (!audience.contains(group_.world_rank_of(place))) continue;
    // Finalizing must not wait for one that was left out.
    const Topic topic = round_.decision->survivors.contains(place) ? Topic::shrink : Topic::shrink_remark;
    contacts_.send(group_.world_rank_of(place), {.decision = round_.decision}, topic);
  }
}

std::vector<int> Attempt::world_ranks_of(const Places& places) const {
  std::vector<int> world_ranks;
  for (int place = 0; place < group_.size(); ++place) {
    if (places.contains(place)) world_ranks.push_back(group_.world_rank_of(place));
  }
  return world_ranks;
}

// ---- As a voter ----

void Attempt::read(int from, const Letter& letter) {
  contacts_.hear(from, letter.status);
  if (letter.status.promised > round_.status.promised) {
    if (is_coordinator()) end_ballot(pause_when_outbid());
    round_.status.promised = letter.status.promised;
    if (task_) {
      for (const int asker : task_->askers) contacts_.send(asker, {});
    }
    task_.reset();
  }
  if (letter.report && task_ && letter.report->step == task_->request.step && !task_->is_done) {
    task_->report.merge(*letter.report);
    task_->reporters.insert(from);
  }
  if (!letter.request || !letter.request->voters.contains(group_.rank)) return;
  const Step step = letter.request->step;
  if (step.ballot != round_.status.promised) return contacts_.send(from, {});
  if (step.ballot == round_.given_up) return;
  if (step.phase == Phase::give_up) give_up(*letter.request);
  if (!task_ || step > task_->request.step) begin(*letter.request);
  if (step == task_->request.step) task_->askers.insert(from);
}

void Attempt::begin(const Request& request) {
  Task task{request, {request.step}};
  task.report.present.insert(group_.rank);
  if (request.step.phase == Phase::gather) {
    task.report.last_completed = last_completed_;
    task.report.accepted = round_.accepted;
  } else if (request.step.phase == Phase::confirm) {
    confirm(task);
  } else {
    round_.accepted = Proposal(request.proposal);
  }
  task_ = std::move(task);
}

void Attempt::confirm(Task& task) {
  Witness& witness = control_.witness();
  for (int place = 0; place < group_.size(); ++place) {
    if (place == group_.rank) continue;
    const int world_rank = group_.world_rank_of(place);
    const std::optional<Departure> departure = control_.departure_of(world_rank);
    if (task.request.voters.contains(place)) {
      // A pair that has never talked is not tried. If it fails the new group, the next shrink knows.
      if (departure || control_.is_watched(world_rank)) task.unheard.push_back(place);
      continue;
    }
    witness.leave_out(world_rank);
    if (may_clear_ && ((departure && departure->has_kept_this_rank) || witness.can_clear(world_rank)))
      task.report.cleared.insert(place);
  }
}

// True once the report is whole.
bool Attempt::advance_task() {
  Task& task = *task_;
  if (!task.is_done) {
    std::erase_if(task.unheard, [&](int place) {
      const Standing standing = contacts_.look_at(group_.world_rank_of(place));
      if (standing == Standing::lost) task.report.conflicts.push_back({group_.rank, place});
      return standing != Standing::unknown && standing != Standing::doubtful;
    });
    // A coordinator stands in for the root.
    task.is_done = have_children_reported(is_coordinator() ? 0 : group_.rank) && task.unheard.empty();
    if (!task.is_done) return false;
  }
  for (const int asker : std::exchange(task.askers, {})) contacts_.send(asker, {.report = task.report});
  return true;
}

bool Attempt::have_children_reported(int place) {
  bool have_all = true;
  for (const int child : children_of(place, group_.size())) have_all &= has_reported(child);
  return have_all;
}

bool Attempt::has_reported(int place) {
  const int world_rank = group_.world_rank_of(place);
  if (task_->reporters.contains(world_rank)) return true;
  const bool is_asked = place != group_.rank && task_->request.voters.contains(place);
  const Standing standing = is_asked ? contacts_.look_at(world_rank) : Standing::lost;
  if (standing == Standing::lost) return have_children_reported(place);
  if (standing == Standing::doubtful) look_behind(place);
  if (standing == Standing::in_call) contacts_.send_once(world_rank, task_->request);
  return false;
}

// Otherwise the silences of a whole subtree would be waited for one level after the other.
void Attempt::look_behind(int place) {
  for (const int child : children_of(place, group_.size())) {
    if (child == group_.rank || contacts_.look_at(group_.world_rank_of(child)) >= Standing::doubtful)
      look_behind(child);
  }
}

void Attempt::give_up(const Request& request) {
  round_.given_up = request.step.ballot;
  for (const int world_rank : contacts_.callers()) contacts_.send(world_rank, {.request = request});
  fail(TUTTI_ERROR_TIMEOUT,
       "Shrinking group \"{}\": world {} took part, but {} did not, and may be running or have gone on already. Going "
       "on without a majority could split the job in two. Shrink again if they come back, or restart the job.",
       group_.name, format_ranks(world_ranks_of(request.voters)), format_ranks(world_ranks_of(request.missing)));
}

// ---- As the coordinator ----

// The ancestors come first, so that no rank is asked by many. The nearest thereby also learns that this one has called.
bool Attempt::has_lost_all_lower() {
  int doubtful = 0, unknown = 0;
  const auto ends_search = [&](int place) {
    const Standing standing = contacts_.look_at(group_.world_rank_of(place));
    doubtful += standing == Standing::doubtful ? 1 : 0;
    // The number that is asked at once doubles as they stay silent.
    return standing == Standing::unknown ? ++unknown > doubtful : standing < Standing::doubtful;
  };
  for (int place = group_.rank; place != 0;) {
    if (ends_search(place = parent_of(place))) return false;
  }
  for (int place = 1; place < group_.rank; ++place) {
    if (ends_search(place)) return false;
  }
  if (doubtful > 0 && unknown == 0) look_behind(0);
  return doubtful + unknown == 0;
}

bool Attempt::is_coordinator() const {
  return task_ && static_cast<uint32_t>(task_->request.step.ballot) == static_cast<uint32_t>(group_.rank);
}

void Attempt::begin_ballot() {
  Request request{{((round_.status.promised >> 32) + 1) << 32 | static_cast<Ballot>(group_.rank), Phase::gather}};
  for (int place = group_.rank; place < group_.size(); ++place) {
    if (!banned_.contains(place)) request.voters.insert(place);
  }
  round_.status.promised = request.step.ballot;
  begin(request);
}

void Attempt::conclude_phase() {
  const auto [ballot, phase] = task_->request.step;
  const Report report = task_->report;
  if (phase == Phase::gather) {
    proposal_ = report.accepted.ballot != 0
                    ? report.accepted
                    : Proposal{0, group_id_from(random_value<uint64_t>()), report.last_completed, report.present};
    proposal_.ballot = ballot;
    begin({{ballot, Phase::confirm}, report.present});
  } else if (report.present != task_->request.voters) {
    end_ballot(pause_after_a_loss);
  } else if (phase == Phase::confirm) {
    conclude_confirmation(report.present, report);
  } else {
    round_.decision = proposal_;
    task_.reset();
  }
}

void Attempt::conclude_confirmation(const Places& voters, const Report& report) {
  if (!report.conflicts.empty()) {
    part(report.conflicts);
    return end_ballot(pause_after_a_loss);
  }
  Places missing;
  int lead = 0;
  std::optional<bool> has_lowest;
  for (int place = 0; place < group_.size(); ++place) {
    if (report.cleared.contains(place)) continue;
    lead += voters.contains(place) ? 1 : -1;
    if (!has_lowest) has_lowest = voters.contains(place);
    if (!voters.contains(place)) missing.insert(place);
  }
  const Ballot ballot = report.step.ballot;
  if (lead > 0 || (lead == 0 && has_lowest == true)) return begin({{ballot, Phase::accept}, voters, proposal_});
  if (++ballots_without_majority_ < most_ballots_without_majority) return end_ballot(pause_without_majority);
  give_up({{ballot, Phase::give_up}, voters, {}, missing});
}

// A group would be useless with two members that cannot reach each other. The one with more such trouble has to go.
// That waits for a second ballot, in which one that has merely died takes no part.
void Attempt::part(const std::vector<Report::Conflict>& conflicts) {
  std::map<int, int> trouble;
  for (const auto [place, unreachable] : conflicts) {
    if (std::min(place, unreachable) < 0 || std::max(place, unreachable) >= group_.size())
      fail(TUTTI_ERROR_NETWORK, "Shrinking group \"{}\": a member has named a rank that does not exist.", group_.name);
    ++trouble[place];
    ++trouble[unreachable];
  }
  const auto burden = [&](int place) { return std::pair(place == group_.rank ? 0 : trouble[place], place); };
  for (const Report::Conflict conflict : conflicts) {
    if (suspected_.contains(conflict) && !banned_.contains(conflict.place) && !banned_.contains(conflict.unreachable))
      banned_.insert(std::max(burden(conflict.place), burden(conflict.unreachable)).second);
  }
  suspected_.insert(conflicts.begin(), conflicts.end());
}

void Attempt::end_ballot(Duration pause) {
  task_.reset();
  next_ballot_ = now_ + pause;
}

}  // namespace tutti::shrink
