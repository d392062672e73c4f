#include "health/census.h"

#include <bit>

namespace tutti {
namespace {

// Silence only ever leads to words, never to a failure, so this can be short.
constexpr Duration time_to_acknowledge = 400ms;
constexpr Duration check_interval = 20ms;
// More than a rank keeps, so only a garbled request is cut.
constexpr int64_t longest_window_ms = 60'000;
// Reports and counters go in parts of about this size, far below the limit of a message.
constexpr size_t part_bytes = 1 << 20;

// What follows the id in an answer. Any number of the middle two may.
enum class Item : uint8_t { more_to_come, report, counters, summary };

// Long enough for the branch to go around a silent rank at each of its levels.
Duration time_to_answer(int span) { return time_to_acknowledge * (1 + std::bit_width(static_cast<unsigned>(span))); }

void name_hosts(JobStatus& status, const Roster& roster) {
  const auto name = [&](int64_t rank) {
    if (rank >= 0 && rank < roster.size())
      status.host_names[static_cast<int>(rank)] = roster.host_name_of(static_cast<int>(rank));
  };
  for (const auto& [rank, counters] : status.counters) name(rank);
  for (const RankRow& row : status.summary.rows) name(row.rank);
  for (const NetFlow& flow : status.summary.flows) name(flow.from), name(flow.to);
  for (const auto& [id, group] : status.summary.groups) {
    for (const GroupSummary::Member& member : group.least_in_calls) name(member.rank);
    for (const GroupSummary::Free& member : group.furthest_behind) name(member.rank);
  }
}

}  // namespace

Census::Census(const Roster& roster, Control& control, Health& health, Meter& meter)
    : roster_(roster), control_(control), health_(health), meter_(meter) {
  control.subscribe(Topic::census_request, [this](int from, Reader& body, Descriptor) { on_request(from, body); });
  control.subscribe(Topic::census_answer, [this](int from, Reader& body, Descriptor) { on_answer(from, body); });
}

void Census::begin(const CensusRequest& request, Done done) {
  open(random_value<uint64_t>(), {.request = request, .done = std::move(done)}, roster_.size());
  control_.wake();
}

void Census::open(uint64_t id, Round round, int span) {
  const int own = roster_.own_rank, host = round.request.counters_of_host;
  RankReport report = health_.report(round.request.reports.value_or(ReportRequest{}));
  if (const int64_t window_ms = round.request.summary_window_ms; window_ms != 0)
    round.status.summary = meter_.summarize(report, std::clamp<int64_t>(window_ms, 1, longest_window_ms) * 1ms);
  if (host == CensusRequest::all_hosts || host == roster_.of(own).host) round.status.counters[own] = meter_.counters();
  if (round.request.reports) round.reports.emplace(own, std::move(report));
  const auto [entry, is_new] = rounds_.emplace(id, std::move(round));
  try {
    if (is_new) ask_below(id, entry->second, roster_.own_rank, span);
  } catch (const std::bad_alloc&) {
    rounds_.erase(entry);
    throw;
  }
}

void Census::ask_below(uint64_t id, Round& round, int rank, int span) {
  for (int distance = 1; distance < span; distance *= 2) {
    const int child = (rank + distance) % roster_.size();
    const int child_span = std::min(distance, span - distance);
    round.branches[child] = {child_span, Clock::now()};
    control_.post(child, Topic::census_request, Writer().put(id).put(round.request).put(child_span));
  }
}

void Census::on_request(int from, Reader& body) {
  const auto id = body.get<uint64_t>();
  const auto request = body.get<CensusRequest>();
  const int span = std::clamp(body.get<int>(), 1, roster_.size());
  // Nobody examines what `tutti status` gets, so that must not put off a watchdog.
  if (request.reports && request.summary_window_ms == 0) {
    last_asked_ = Clock::now();
    last_request_ = *request.reports;
  }
  if (span > 1) control_.post(from, Topic::census_answer, Writer().put(id).put(Item::more_to_come));
  // A rank that goes around a slow one asks again, and the answer is then owed to it.
  if (const auto found = rounds_.find(id); found != rounds_.end() && !found->second.done) found->second.parent = from;
  open(id, {.request = request, .parent = from}, span);
}

void Census::on_answer(int from, Reader& body) {
  const auto found = rounds_.find(body.get<uint64_t>());
  if (found == rounds_.end()) return;
  Round& round = found->second;
  Item item = body.get<Item>();
  for (; item == Item::report || item == Item::counters; item = body.get<Item>()) {
    if (item == Item::counters) {
      const int rank = body.get<int>();
      round.status.counters[rank] = body.get_list<Counter>();
    } else {
      RankReport report = get_report(body, roster_.size());
      RankReport& kept = round.reports.try_emplace(report.rank, report).first->second;
      if (kept.presence != Presence::answered) kept = std::move(report);
    }
  }
  const auto branch = round.branches.find(from);
  if (branch != round.branches.end()) branch->second.has_acknowledged = true;
  // The ranks below one that was passed over have been asked again, and must not count twice.
  const auto late = round.passed_over.find(from);
  const bool is_owed = branch != round.branches.end() || (late != round.passed_over.end() && late->second.second == 1);
  if (item != Item::summary || !is_owed) return;
  // Apart, since this message comes again if memory runs out.
  auto merged = body.get<Summary>();
  merged.merge(round.status.summary);
  round.status.summary = std::move(merged);
  round.branches.erase(from);
  round.passed_over.erase(from);
}

Instant Census::advance() {
  const Instant now = Clock::now();
  for (auto entry = rounds_.begin(); entry != rounds_.end();) {
    auto& [id, round] = *entry;
    for (auto branch = round.branches.begin(); branch != round.branches.end();) {
      const auto [rank, state] = *branch;
      const bool is_gone = control_.is_gone(rank);
      if (!is_gone && now < state.asked + (state.has_acknowledged ? time_to_answer(state.span) : time_to_acknowledge)) {
        ++branch;
        continue;
      }
      const Presence presence = is_gone ? Presence::gone : Presence::silent;
      if (round.request.reports) round.reports.try_emplace(rank, RankReport{.rank = rank, .presence = presence});
      round.passed_over[rank] = {presence, state.span};
      ask_below(id, round, rank, state.span);
      round.branches.erase(branch);
      branch = round.branches.begin();
    }
    if (!round.branches.empty()) {
      ++entry;
      continue;
    }
    auto node = rounds_.extract(entry++);
    try {
      finish(node.key(), node.mapped());
    } catch (const std::bad_alloc&) {
      rounds_.insert(std::move(node));
      throw;
    }
  }
  return rounds_.empty() ? Instant::max() : now + check_interval;
}

void Census::answer(uint64_t id, const Round& round) {
  Writer part = Writer().put(id);
  const auto begin_item = [&](Item item) -> Writer& {
    if (part.bytes().size() >= part_bytes) {
      control_.post(round.parent, Topic::census_answer, part.put(Item::more_to_come));
      part = Writer().put(id);
    }
    return part.put(item);
  };
  for (const auto& [rank, report] : round.reports) begin_item(Item::report).put(report);
  for (const auto& [rank, counters] : round.status.counters) begin_item(Item::counters).put(rank).put(counters);
  control_.post(round.parent, Topic::census_answer, begin_item(Item::summary).put(round.status.summary));
}

void Census::finish(uint64_t id, Round& round) {
  JobStatus& status = round.status;
  for (auto& missing = round.passed_over; !missing.empty(); missing.erase(missing.begin())) {
    const auto& [rank, state] = *missing.begin();
    RankSet& ranks = status.summary.states[state.first == Presence::gone ? gone_state : silent_state];
    RankSet more = RankSet::of(rank);
    more.merge(ranks);
    ranks = std::move(more);
  }
  if (!round.done) return answer(id, round);
  status.size = roster_.size();
  name_hosts(status, roster_);
  JobReport& job = status.job;
  job.job_id = roster_.job_id();
  const int reported = round.request.reports ? roster_.size() : 0;
  job.ranks.reserve(static_cast<size_t>(reported));
  for (auto rank = static_cast<int>(job.ranks.size()); rank < reported; ++rank) {
    RankReport& report =
        round.reports.try_emplace(rank, RankReport{.rank = rank, .presence = Presence::silent}).first->second;
    report.host = roster_.host_name_of(rank);
    job.ranks.push_back(std::move(report));
  }
  round.done(status);
}

}  // namespace tutti
