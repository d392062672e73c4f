#include "health/census.h"

#include <bit>

namespace tutti {
namespace {

// Silence only ever leads to words, never to a failure, so this can be short.
constexpr Duration time_to_acknowledge = 400ms;
constexpr Duration check_interval = 20ms;

// Long enough for the branch to go around a silent rank at each of its levels.
Duration time_to_answer(int span) { return time_to_acknowledge * (1 + std::bit_width(static_cast<unsigned>(span))); }

}  // namespace

Census::Census(const Roster& roster, Control& control, Reporter reporter)
    : roster_(roster), control_(control), reporter_(std::move(reporter)) {
  control.subscribe(Topic::census_request, [this](int from, Reader& body, Descriptor) { on_request(from, body); });
  control.subscribe(Topic::census_answer, [this](int from, Reader& body, Descriptor) { on_answer(from, body); });
}

void Census::begin(const ReportRequest& request, Done done) {
  open(random_value<uint64_t>(), {.request = request, .done = std::move(done)}, roster_.size());
  control_.wake();
}

void Census::open(uint64_t id, Round round, int span) {
  round.reports.emplace(roster_.own_rank, reporter_(round.request));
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
  const auto request = body.get<ReportRequest>();
  const int span = std::clamp(body.get<int>(), 1, roster_.size());
  last_asked_ = Clock::now();
  last_request_ = request;
  if (span > 1) control_.post(from, Topic::census_answer, Writer().put(id).put(uint32_t{0}));
  // A rank that goes around a slow one asks again, and the answer is then owed to it.
  if (const auto found = rounds_.find(id); found != rounds_.end() && !found->second.done) found->second.parent = from;
  open(id, {.request = request, .parent = from}, span);
}

void Census::on_answer(int from, Reader& body) {
  const auto round = rounds_.find(body.get<uint64_t>());
  if (round == rounds_.end()) return;
  const auto count = body.get<uint32_t>();
  for (uint32_t i = 0; i < count; ++i) {
    RankReport report = get_report(body, roster_.size());
    RankReport& kept = round->second.reports.try_emplace(report.rank, report).first->second;
    if (kept.presence != Presence::answered) kept = std::move(report);
  }
  const auto branch = round->second.branches.find(from);
  if (branch == round->second.branches.end()) return;
  branch->second.has_acknowledged = true;
  if (count != 0) round->second.branches.erase(branch);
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
      round.reports.try_emplace(rank,
                                RankReport{.rank = rank, .presence = is_gone ? Presence::gone : Presence::silent});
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

void Census::finish(uint64_t id, Round& round) {
  if (!round.done) {
    Writer answer;
    answer.put(id).put(static_cast<uint32_t>(round.reports.size()));
    for (const auto& [rank, report] : round.reports) answer.put(report);
    return control_.post(round.parent, Topic::census_answer, answer);
  }
  JobReport& job = round.job;
  job.job_id = roster_.job_id();
  job.ranks.reserve(roster_.ranks.size());
  for (auto rank = static_cast<int>(job.ranks.size()); rank < roster_.size(); ++rank) {
    RankReport& report =
        round.reports.try_emplace(rank, RankReport{.rank = rank, .presence = Presence::silent}).first->second;
    report.host = roster_.host_name_of(rank);
    job.ranks.push_back(std::move(report));
  }
  round.done(job);
}

}  // namespace tutti
