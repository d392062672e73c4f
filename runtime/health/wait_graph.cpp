// Who waits for whom: cycles, and the ranks at the ends of the chains.
#include <algorithm>
#include <map>
#include <set>

#include "health/call_text.h"
#include "health/diagnosis.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr size_t most_waits_named = 12;

const RankReport& rank_of(const JobReport& job, int rank) { return job.ranks[static_cast<size_t>(rank)]; }

std::string name_of(const RankReport& rank) {
  return rank.host.empty() ? fmt::format("rank {}", rank.rank) : fmt::format("rank {} ({})", rank.rank, rank.host);
}

// Whether the peer has begun its side of what the stalled rank waits for.
bool has_arrived(const RankReport& peer, int stalled_rank, const Stall& stall, const Awaited& awaited) {
  const GroupReport* group = peer.find_group(stall.group_id);
  if (group == nullptr) return false;
  if (stall.call.kind != CallKind::transfer) return group->begun >= stall.call.sequence;
  return std::any_of(group->transfer_counts.begin(), group->transfer_counts.end(), [&](const TransferCounts& counts) {
    return counts.world_rank == stalled_rank && (awaited.is_send != 0 ? counts.receives : counts.sends) > awaited.turn;
  });
}

// The peer's stall in the same collective, if it has one.
const Stall* fellow_stall(const RankReport& peer, const Stall& stall) {
  for (const Stall& other : peer.stalls) {
    if (stall.call.kind != CallKind::transfer && other.group_id == stall.group_id &&
        other.call.sequence == stall.call.sequence)
      return &other;
  }
  return nullptr;
}

// Maps each stall that cannot end before one of `stuck` makes a new call to that rank.
std::map<const Stall*, int> find_hopeless(const JobReport& job, const std::set<int>& stuck) {
  std::map<const Stall*, int> hopeless;
  std::multimap<const Stall*, const Stall*> dependents;
  std::vector<const Stall*> pending;
  for (const RankReport& rank : job.ranks) {
    for (const Stall& stall : rank.stalls) {
      for (const Awaited& awaited : stall.awaited) {
        const RankReport& peer = rank_of(job, awaited.world_rank);
        if (has_arrived(peer, rank.rank, stall, awaited)) {
          dependents.emplace(fellow_stall(peer, stall), &stall);
        } else if (stuck.contains(peer.rank) && hopeless.emplace(&stall, peer.rank).second) {
          pending.push_back(&stall);
        }
      }
    }
  }
  while (!pending.empty()) {
    const Stall* stall = pending.back();
    pending.pop_back();
    for (auto [entry, end] = dependents.equal_range(stall); entry != end; ++entry) {
      if (hopeless.emplace(entry->second, hopeless[stall]).second) pending.push_back(entry->second);
    }
  }
  return hopeless;
}

// Drops ranks until each that is left waits for another that is left: in all its stalls if `total`, else in some.
std::optional<Deadlock> find_cycle(const JobReport& job, bool total) {
  std::set<int> stuck;
  for (const RankReport& rank : job.ranks) {
    if (!rank.stalls.empty() && (rank.is_blocked || !total)) stuck.insert(rank.rank);
  }
  std::map<const Stall*, int> hopeless;
  const auto is_hopeless = [&](const Stall& stall) { return hopeless.contains(&stall); };
  const auto can_go_on = [&](int rank) {
    const std::vector<Stall>& stalls = rank_of(job, rank).stalls;
    return total ? !std::all_of(stalls.begin(), stalls.end(), is_hopeless)
                 : std::none_of(stalls.begin(), stalls.end(), is_hopeless);
  };
  do {
    hopeless = find_hopeless(job, stuck);
  } while (std::erase_if(stuck, can_go_on) != 0);
  if (stuck.empty()) return {};

  Deadlock deadlock{.is_total = total};
  std::map<int, size_t> place_of;
  int rank = *stuck.begin();
  while (place_of.emplace(rank, deadlock.waits.size()).second) {
    const std::vector<Stall>& stalls = rank_of(job, rank).stalls;
    deadlock.waits.emplace_back(rank, &*std::find_if(stalls.begin(), stalls.end(), is_hopeless));
    rank = hopeless[deadlock.waits.back().second];
  }
  deadlock.waits.erase(deadlock.waits.begin(), deadlock.waits.begin() + static_cast<ptrdiff_t>(place_of[rank]));
  std::vector<std::string> parts;
  for (const auto& [waiter, stall] : deadlock.waits) {
    if (parts.size() == most_waits_named)
      parts.push_back(fmt::format("and so on through {} ranks", deadlock.waits.size()));
    if (parts.size() > most_waits_named) break;
    parts.push_back(fmt::format("{} waits in {} for rank {}", name_of(rank_of(job, waiter)),
                                describe_stall(rank_of(job, waiter), *stall), hopeless[stall]));
  }
  deadlock.sentence = fmt::format(
      "World ranks wait for each other in a cycle: {}. Use groups in the same order on every rank, and "
      "put sends and receives that cross into one batch.",
      join(parts, "; "));
  return deadlock;
}

}  // namespace

std::optional<Deadlock> find_deadlock(const JobReport& job) {
  std::optional<Deadlock> deadlock = find_cycle(job, true);
  return deadlock ? deadlock : find_cycle(job, false);
}

std::vector<Culprit> find_culprits(const JobReport& job) {
  using Waiter = std::pair<int, const Stall*>;
  std::map<int, std::vector<Waiter>> waiting_for;
  std::set<int> absent;
  for (const RankReport& rank : job.ranks) {
    for (const Stall& stall : rank.stalls) {
      for (const Awaited& awaited : stall.awaited) {
        const RankReport& peer = rank_of(job, awaited.world_rank);
        waiting_for[peer.rank].emplace_back(rank.rank, &stall);
        if (peer.stalls.empty() && !has_arrived(peer, rank.rank, stall, awaited)) absent.insert(peer.rank);
      }
    }
  }
  std::vector<Culprit> culprits;
  for (const int rank : absent) {
    Culprit culprit{.rank = rank};
    std::set<int> seen;
    for (std::vector<int> pending{rank}; !pending.empty();) {
      const int awaited = pending.back();
      pending.pop_back();
      for (const auto& [waiter, stall] : waiting_for[awaited]) {
        if (seen.insert(waiter).second) pending.push_back(waiter);
        if (awaited != rank || (culprit.longest != nullptr && stall->waited_ms <= culprit.longest->waited_ms)) continue;
        culprit.longest = stall;
        culprit.longest_rank = waiter;
      }
    }
    culprit.waiting_ranks.assign(seen.begin(), seen.end());
    culprits.push_back(std::move(culprit));
  }
  std::stable_sort(culprits.begin(), culprits.end(),
                   [](const Culprit& a, const Culprit& b) { return a.waiting_ranks.size() > b.waiting_ranks.size(); });
  return culprits;
}

std::string describe_stall(const RankReport& rank, const Stall& stall) {
  const GroupReport* group = rank.find_group(stall.group_id);
  const std::string name = group != nullptr ? group->name : "?";
  if (stall.call.kind != CallKind::transfer || stall.awaited.empty()) return describe_call(stall.call, name);
  return fmt::format("{} #{} on group \"{}\"", stall.awaited[0].is_send != 0 ? "send" : "recv", stall.call.sequence,
                     name);
}

std::optional<std::string> describe_last_call(const RankReport& rank) {
  const GroupReport* last_group = nullptr;
  const CallRecord* last = nullptr;
  for (const GroupReport& group : rank.groups) {
    for (const std::vector<CallRecord>* lane : {&group.collectives, &group.transfers}) {
      if (lane->empty() || (last != nullptr && lane->back().milliseconds > last->milliseconds)) continue;
      last = &lane->back();
      last_group = &group;
    }
  }
  if (last == nullptr) return {};
  return fmt::format("{}, {:.1f} s ago", describe_record(*last, last_group->name),
                     static_cast<double>(last->milliseconds) / 1000);
}

std::string describe_culprit(const JobReport& job, const Culprit& culprit) {
  const RankReport& rank = rank_of(job, culprit.rank);
  const RankReport& witness = rank_of(job, culprit.longest_rank);
  const std::string wait =
      fmt::format("{}: world {} {} waited {:.1f} s for world {}", describe_stall(witness, *culprit.longest),
                  format_ranks(culprit.waiting_ranks), culprit.waiting_ranks.size() == 1 ? "has" : "have",
                  static_cast<double>(culprit.longest->waited_ms) / 1000, name_of(rank));
  if (rank.presence == Presence::gone) return wait + ", which has exited or died.";
  if (rank.presence == Presence::answered) {
    const std::optional<std::string> last = describe_last_call(rank);
    return fmt::format("{}, which has not made this call. Its process answers, and {}.", wait,
                       last ? "its last call was " + *last : "it has made no call yet");
  }
  // It cannot say, but it took part in what the rank that waits for it completed.
  const GroupReport* group = witness.find_group(culprit.longest->group_id);
  const CallRecord* shared = group != nullptr ? group->find_collective(group->completed) : nullptr;
  return fmt::format("{}. Its process does not answer: it is stopped, in a debugger or cut off. {}.", wait,
                     shared != nullptr ? "Its last known call is " + describe_call(shared->signature, group->name)
                                       : "No call of it is known");
}

}  // namespace tutti
