#include "health/watchdog.h"

#include <algorithm>
#include <bit>

#include "support/text.h"

namespace tutti {
namespace {

constexpr Duration tick = 50ms;
constexpr Duration probe_interval = 200ms;
// How long a mismatch waits for the remaining ranks' calls, which show who is the odd one.
constexpr Duration time_to_complete_the_picture = 700ms;
constexpr Duration first_census = 2s;
constexpr Duration census_interval = 4s;
constexpr size_t most_culprits_named = 4;

// A census costs every rank a report, so of the ranks that have the same reason for one, few must begin it. Half of
// all ranks hold back longest, a quarter one step less, and so on: any set of them has only a few that come first.
Duration time_to_hold_back(const Roster& roster) {
  const int steps = static_cast<int>(std::bit_width(static_cast<unsigned>(roster.size() - 1)));
  const int luck = roster.own_rank == 0 ? steps : std::countr_zero(digest(std::to_string(roster.own_rank)));
  return 10ms * std::max(steps - luck, 0);
}

// From which a rank is named in a warning.
Duration lateness_for(const Stall& stall) { return std::min<Duration>(30s, stall.timeout_ms * 1ms / 2); }

// One rank prints for the whole job, so that each thing is said once whoever finds it.
int printer_of(const JobReport& job) {
  return std::find_if(job.ranks.begin(), job.ranks.end(),
                      [](const RankReport& rank) { return rank.presence == Presence::answered; })
      ->rank;
}

}  // namespace

Watchdog::Watchdog(const Roster& roster, Control& control, Health& health, Meter& meter, const Settings& settings,
                   const Log& log, int slowness)
    : roster_(roster),
      control_(control),
      health_(health),
      log_(log),
      timeout_(settings.duration("TUTTI_TIMEOUT")),
      holding_back_(time_to_hold_back(roster) * slowness + first_census * (slowness - 1)),
      is_single_threaded_(settings.flag("TUTTI_SINGLE_THREADED")),
      census_(roster, control, health, meter),
      prober_(
          roster, control, health,
          [this](uint64_t group_id, uint64_t sequence, const std::string& sentence) {
            report_mismatch(group_id, sequence, sentence);
          },
          [this](const std::string& key, const std::string& sentence) { print_warning(key, sentence); }),
      status_(roster, census_, meter) {
  control.subscribe(Topic::warning, [this](int /*from*/, Reader& body, Descriptor) {
    const std::string key = body.get_text();
    print_warning(key, body.get_text());
  });
  control.add_chore([this](std::vector<pollfd>& events) { return do_chores(events); });
}

void Watchdog::report_mismatch(uint64_t group_id, uint64_t sequence, const std::string& sentence) {
  const std::lock_guard lock(mutex_);
  const Instant now = Clock::now();
  if (suspicions_.try_emplace(group_id, Suspicion{sequence, sentence, now, now + holding_back_}).second)
    control_.wake();
}

Instant Watchdog::do_chores(std::vector<pollfd>& events) {
  const Instant now = Clock::now();
  status_.advance(events);
  Instant next = pursue_suspicions(now);
  const std::vector<Stall> stalls = health_.stalls();
  if (!stalls.empty()) {
    if (now >= next_probe_) {
      prober_.probe(stalls);
      next_probe_ = now + probe_interval;
    }
    const auto calls_for_census = [&](const Stall& stall) { return is_census_due(stall, now); };
    if (!is_examining_ && std::any_of(stalls.begin(), stalls.end(), calls_for_census)) {
      census_.begin({ReportRequest{}}, [this](const JobStatus& status) { examine(status.job); });
      is_examining_ = true;
      last_census_ = now;
    }
    next = std::min(next, now + tick);
  }
  return std::min(next, census_.advance());
}

Instant Watchdog::pursue_suspicions(Instant now) {
  const std::lock_guard lock(mutex_);
  Instant next = Instant::max();
  std::erase_if(suspicions_, [&](const auto& entry) {
    if (entry.second.has_asked || now < entry.second.next_census) return false;
    const std::optional<GroupReport> group = health_.report_group({.group_id = entry.first});
    return !group || !group->failure.empty();
  });
  for (auto& [id, suspicion] : suspicions_) {
    // A rank that is already asking will fail the group for all.
    if (!suspicion.has_asked && census_.was_asked_about(id))
      suspicion.next_census = std::max(suspicion.next_census, census_.last_asked() + time_to_complete_the_picture);
    if (now >= suspicion.next_census) {
      census_.begin({ReportRequest{1, id, suspicion.sequence}},
                    [this, group_id = id](const JobStatus& status) { settle(group_id, status.job); });
      suspicion.has_asked = true;
      suspicion.next_census = Instant::max();
    }
    next = std::min(next, suspicion.next_census);
  }
  return next;
}

void Watchdog::settle(uint64_t group_id, const JobReport& job) {
  std::unique_lock lock(mutex_);
  Suspicion& suspicion = suspicions_.at(group_id);
  const GroupReport* own = job.ranks[static_cast<size_t>(roster_.own_rank)].find_group(group_id);
  const bool is_open = own != nullptr && own->failure.empty();
  // Even the rank whose message differed may not have entered its call yet.
  const bool is_complete = have_all_called(job, group_id, suspicion.sequence);
  if (is_open && !is_complete && Clock::now() < suspicion.raised + time_to_complete_the_picture) {
    suspicion.next_census = Clock::now() + tick / 2;
    return control_.wake();
  }
  const Error cause(TUTTI_ERROR_MISMATCH,
                    find_disagreement(job, group_id, suspicion.sequence).value_or(suspicion.sentence));
  suspicions_.erase(group_id);
  lock.unlock();
  if (!is_open) return;
  log_.write(Level::error, Subsystem::health, "{}", cause.what());
  health_.fail_through(roster_.own_rank, group_id, cause);
}

// A census is due when a threshold has passed since the last one that this rank took part in.
bool Watchdog::is_census_due(const Stall& stall, Instant now) const {
  const Duration waited = stall.waited_ms * 1ms - holding_back_, timeout = stall.timeout_ms * 1ms;
  const Duration since_last = now - std::max(last_census_, census_.last_asked());
  // A cycle must be seen twice before it counts.
  if (!last_cycle_.empty() && now - last_census_ > probe_interval) return true;
  if (waited >= timeout) return since_last > std::min<Duration>(waited - timeout, probe_interval);
  for (const Duration threshold : {first_census, lateness_for(stall)}) {
    if (waited >= threshold && since_last > waited - threshold + holding_back_) return true;
  }
  return waited >= first_census && since_last > census_interval + holding_back_;
}

void Watchdog::examine(const JobReport& job) {
  is_examining_ = false;
  std::vector<std::string> findings;
  const std::optional<Deadlock> deadlock = find_deadlock(job);
  std::vector<std::pair<int, uint64_t>> cycle;
  if (deadlock) {
    for (const auto& [rank, stall] : deadlock->waits) cycle.emplace_back(rank, stall->id);
    findings.push_back(deadlock->sentence);
  }
  // Reports are taken at different moments, so only waits that two censuses found unchanged existed together.
  const bool is_confirmed = deadlock && cycle == last_cycle_;
  last_cycle_ = is_confirmed ? decltype(cycle)() : cycle;
  if (is_confirmed && deadlock->is_total && is_single_threaded_) {
    log_.write(Level::error, Subsystem::health, "{}", deadlock->sentence);
    for (const auto& [rank, stall] : deadlock->waits)
      health_.fail_through(rank, stall->group_id, {TUTTI_ERROR_DEADLOCK, deadlock->sentence});
  } else if (is_confirmed) {
    warn_once(printer_of(job), deadlock->sentence,
              deadlock->sentence + " Unless another thread breaks the cycle, the calls fail at TUTTI_TIMEOUT.");
  }

  for (const Culprit& culprit : find_culprits(job)) {
    if (findings.size() >= most_culprits_named) break;
    findings.push_back(describe_culprit(job, culprit));
    if (culprit.longest->waited_ms * 1ms >= lateness_for(*culprit.longest))
      warn_once(printer_of(job), fmt::format("late {}", culprit.rank), findings.back());
  }
  if (!findings.empty()) fail_overdue(job, join(findings, " "));
}

void Watchdog::fail_overdue(const JobReport& job, const std::string& findings) {
  std::set<uint64_t> failed;
  for (const RankReport& rank : job.ranks) {
    for (const Stall& stall : rank.stalls) {
      if (stall.waited_ms < stall.timeout_ms) continue;
      const std::string cause =
          fmt::format("{} The limit is {} s (TUTTI_TIMEOUT).", findings, to_seconds(stall.timeout_ms * 1ms));
      if (failed.empty()) warn_once(printer_of(job), "timeout", cause);
      if (failed.insert(stall.group_id).second)
        health_.fail_through(rank.rank, stall.group_id, {TUTTI_ERROR_TIMEOUT, cause});
    }
  }
}

void Watchdog::warn_once(int printer, const std::string& key, const std::string& sentence) {
  if (printer == roster_.own_rank) return print_warning(key, sentence);
  control_.post(printer, Topic::warning, Writer().put_text(key).put_text(sentence));
}

void Watchdog::print_warning(const std::string& key, const std::string& sentence) {
  const Instant now = Clock::now();
  std::erase_if(warned_, [&](const auto& entry) { return now - entry.second > timeout_; });
  if (warned_.emplace(key, now).second) log_.write(Level::warn, Subsystem::health, "{}", sentence);
}

}  // namespace tutti
