// Who waits for whom: cycles, and the ranks at the ends of the chains.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "health/call_text.h"
#include "health/diagnosis.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr size_t most_waits_named = 12;
// Each culprit lists all who wait for it, which could take the square of the ranks.
constexpr size_t most_indirect_waits = 4 << 20;

const RankReport& rank_of(const JobReport& job, int rank) { return job.ranks[static_cast<size_t>(rank)]; }

std::string name_of(const RankReport& rank) {
  return rank.host.empty() ? fmt::format("rank {}", rank.rank) : fmt::format("rank {} ({})", rank.rank, rank.host);
}

// Answers in logarithmic time what a rank's report lists. Of equal entries the first counts.
class ReportIndex {
 public:
  explicit ReportIndex(const JobReport& job) {
    for (const RankReport& rank : job.ranks) {
      for (const GroupReport& group : rank.groups) {
        if (!begun_.emplace(std::pair(rank.rank, group.id), group.begun).second) continue;
        for (const TransferCounts& counts : group.transfer_counts)
          counts_.emplace(std::tuple(rank.rank, group.id, counts.world_rank, counts.on_device), &counts);
      }
    }
  }

  // Whether the awaited rank has begun its side of what the stalled rank waits for.
  bool has_arrived(int stalled_rank, const Stall& stall, const Awaited& awaited) const {
    if (stall.call.kind != CallKind::transfer) {
      const auto begun = begun_.find({awaited.world_rank, stall.group_id});
      return begun != begun_.end() && begun->second >= stall.call.sequence;
    }
    const auto counts =
        counts_.find({awaited.world_rank, stall.group_id, stalled_rank, uint64_t{stall.call.on_device}});
    return counts != counts_.end() &&
           (awaited.is_send != 0 ? counts->second->receives : counts->second->sends) > awaited.position;
  }

 private:
  std::map<std::pair<int, uint64_t>, uint64_t> begun_;
  std::map<std::tuple<int, uint64_t, int64_t, uint64_t>, const TransferCounts*> counts_;
};

struct WaitNode {
  int rank = 0;
  const Stall* stall = nullptr;
  std::vector<int> absent;         // The ranks that must make a new call first.
  std::vector<size_t> fellows;     // The stalls in the same collective that it waits for,
  std::vector<size_t> dependents;  // and those that wait for it.
  size_t knot = SIZE_MAX;          // One of the stalls that all wait for each other, this one among them.
};

// Kosaraju's strongly connected components, without recursion.
void find_knots(std::vector<WaitNode>& nodes) {
  std::vector<size_t> finished, path;
  std::vector<size_t> next_fellow(nodes.size());
  std::vector<bool> is_seen(nodes.size());
  const auto visit = [&](size_t node) {
    if (!is_seen[node]) path.push_back(node);
    is_seen[node] = true;
  };
  for (size_t root = 0; root < nodes.size(); ++root) {
    for (visit(root); !path.empty();) {
      const size_t node = path.back();
      if (next_fellow[node] < nodes[node].fellows.size()) {
        visit(nodes[node].fellows[next_fellow[node]++]);
      } else {
        finished.push_back(node);
        path.pop_back();
      }
    }
  }
  for (; !finished.empty(); finished.pop_back()) {
    for (path = {finished.back()}; !path.empty();) {
      WaitNode& node = nodes[path.back()];
      path.pop_back();
      if (node.knot != SIZE_MAX) continue;
      node.knot = finished.back();
      path.insert(path.end(), node.dependents.begin(), node.dependents.end());
    }
  }
}

std::vector<WaitNode> build_wait_graph(const JobReport& job) {
  std::vector<WaitNode> nodes;
  std::map<std::tuple<int, uint64_t, uint64_t>, size_t> node_of_call;
  for (const RankReport& rank : job.ranks) {
    for (const Stall& stall : rank.stalls) {
      node_of_call.emplace(std::tuple(rank.rank, stall.group_id, stall.call.sequence), nodes.size());
      nodes.push_back({.rank = rank.rank, .stall = &stall});
    }
  }
  const ReportIndex index(job);
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Stall& stall = *nodes[i].stall;
    for (const Awaited& awaited : stall.awaited) {
      const auto fellow = node_of_call.find({awaited.world_rank, stall.group_id, stall.call.sequence});
      if (!index.has_arrived(nodes[i].rank, stall, awaited)) {
        nodes[i].absent.push_back(awaited.world_rank);
      } else if (stall.call.kind != CallKind::transfer && fellow != node_of_call.end()) {
        nodes[i].fellows.push_back(fellow->second);
        nodes[fellow->second].dependents.push_back(i);
      }
    }
  }
  find_knots(nodes);
  return nodes;
}

// Maps each stall that cannot end before one of `stuck` makes a new call to that rank.
std::map<const Stall*, int> find_hopeless(const std::vector<WaitNode>& nodes, const std::set<int>& stuck) {
  std::map<const Stall*, int> hopeless;
  std::vector<const WaitNode*> pending;
  for (const WaitNode& node : nodes) {
    for (const int peer : node.absent) {
      if (stuck.contains(peer) && hopeless.emplace(node.stall, peer).second) pending.push_back(&node);
    }
  }
  while (!pending.empty()) {
    const WaitNode* node = pending.back();
    pending.pop_back();
    for (const size_t dependent : node->dependents) {
      if (hopeless.emplace(nodes[dependent].stall, hopeless[node->stall]).second) pending.push_back(&nodes[dependent]);
    }
  }
  return hopeless;
}

// Drops ranks until each that is left waits for another that is left: in all its stalls if `total`, else in some.
std::set<int> find_stuck(const JobReport& job, const std::vector<WaitNode>& nodes, bool total) {
  // For each rank, how many of its stalls must yet turn out to have hope before it is dropped.
  std::map<int, size_t> hopes_needed;
  for (const RankReport& rank : job.ranks) {
    if (!rank.stalls.empty() && (rank.is_blocked || !total)) hopes_needed[rank.rank] = total ? 1 : rank.stalls.size();
  }
  // A knot has hope once no rank that is left holds it up, nor another knot without hope.
  std::vector<size_t> obstacles(nodes.size());
  std::multimap<size_t, const WaitNode*> members;
  std::multimap<int, size_t> knots_held_up;
  for (const WaitNode& node : nodes) {
    members.emplace(node.knot, &node);
    for (const size_t fellow : node.fellows) obstacles[node.knot] += nodes[fellow].knot != node.knot ? 1 : 0;
    for (const int peer : node.absent) {
      if (!hopes_needed.contains(peer)) continue;
      ++obstacles[node.knot];
      knots_held_up.emplace(peer, node.knot);
    }
  }
  std::vector<size_t> hopeful;
  for (size_t knot = 0; knot < nodes.size(); ++knot) {
    if (obstacles[knot] == 0) hopeful.push_back(knot);
  }
  const auto remove_obstacle = [&](size_t knot) {
    if (--obstacles[knot] == 0) hopeful.push_back(knot);
  };
  while (!hopeful.empty()) {
    const size_t knot = hopeful.back();
    hopeful.pop_back();
    for (auto [member, end] = members.equal_range(knot); member != end; ++member) {
      for (const size_t dependent : member->second->dependents) {
        if (nodes[dependent].knot != knot) remove_obstacle(nodes[dependent].knot);
      }
      const auto rank = hopes_needed.find(member->second->rank);
      if (rank == hopes_needed.end() || --rank->second != 0) continue;
      for (auto [held, last] = knots_held_up.equal_range(rank->first); held != last; ++held)
        remove_obstacle(held->second);
      hopes_needed.erase(rank);
    }
  }
  std::set<int> stuck;
  for (const auto& [rank, hopes] : hopes_needed) stuck.insert(rank);
  return stuck;
}

std::optional<Deadlock> find_cycle(const JobReport& job, const std::vector<WaitNode>& nodes, bool total) {
  const std::set<int> stuck = find_stuck(job, nodes, total);
  if (stuck.empty()) return {};
  std::map<const Stall*, int> hopeless = find_hopeless(nodes, stuck);
  const auto is_hopeless = [&](const Stall& stall) { return hopeless.contains(&stall); };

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
  const std::vector<WaitNode> nodes = build_wait_graph(job);
  std::optional<Deadlock> deadlock = find_cycle(job, nodes, true);
  return deadlock ? deadlock : find_cycle(job, nodes, false);
}

std::vector<Culprit> find_culprits(const JobReport& job) {
  using Waiter = std::pair<int, const Stall*>;
  std::map<int, std::vector<Waiter>> waiting_for;
  std::set<int> absent;
  const ReportIndex index(job);
  for (const RankReport& rank : job.ranks) {
    for (const Stall& stall : rank.stalls) {
      for (const Awaited& awaited : stall.awaited) {
        const RankReport& peer = rank_of(job, awaited.world_rank);
        waiting_for[peer.rank].emplace_back(rank.rank, &stall);
        if (peer.stalls.empty() && !index.has_arrived(rank.rank, stall, awaited)) absent.insert(peer.rank);
      }
    }
  }
  std::vector<Culprit> culprits;
  size_t indirect_waits = 0;
  for (const int rank : absent) {
    Culprit culprit{.rank = rank};
    std::set<int> seen;
    for (std::vector<int> pending{rank}; !pending.empty();) {
      const int awaited = pending.back();
      pending.pop_back();
      for (const auto& [waiter, stall] : waiting_for[awaited]) {
        if (awaited != rank && ++indirect_waits > most_indirect_waits) break;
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
  return describe_wait(stall.call, !stall.awaited.empty() && stall.awaited[0].is_send != 0,
                       group != nullptr ? group->name : "?");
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

std::string describe_activity(const RankReport& rank, bool is_live) {
  if (rank.presence == Presence::gone) return "has exited";
  if (rank.presence == Presence::silent) return is_live ? "does not answer" : "left no history";
  std::vector<std::string> waits;
  size_t bytes = 0;
  for (const Stall& stall : rank.stalls) {
    // The line is cut there, and each wait costs a search of the rank's groups.
    if (bytes > max_sentence_bytes) break;
    std::set<int> peers;
    for (const Awaited& awaited : stall.awaited) peers.insert(awaited.world_rank);
    waits.push_back(fmt::format("waits {:.1f} s in {} for {}", static_cast<double>(stall.waited_ms) / 1000,
                                describe_stall(rank, stall),
                                peers.empty() ? "any rank" : format_ranks(std::vector(peers.begin(), peers.end()))));
    bytes += waits.back().size();
  }
  if (!waits.empty()) return join(waits, "; ");
  const std::optional<std::string> last = describe_last_call(rank);
  return last ? "last call: " + *last : "has made no call";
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
