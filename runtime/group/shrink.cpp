#include "group/shrink.h"

#include <algorithm>

#include "support/text.h"

namespace tutti {
namespace {

constexpr Duration ping_interval = 250ms;
// A member whose process answers is waited for until the timeout. One that is silent is left out sooner.
constexpr Duration longest_silence = 10s;

}  // namespace

// One rank's part. It runs under the lock, and gives it up only to wait.
class Shrinker::Attempt {
 public:
  Attempt(Shrinker& owner, std::unique_lock<std::mutex>& lock, const Membership& group, uint64_t last_completed,
          ControlWaiter& waiter)
      : owner_(owner),
        lock_(lock),
        waiter_(waiter),
        group_(group),
        round_(owner.rounds_[group.id]),
        last_completed_(last_completed) {}

  Survivors run() {
    for (int ballot = std::max(round_.ballot, 0); !round_.decision; ++ballot) {
      round_.ballot = ballot;
      if (ballot == group_.rank) {
        coordinate();
      } else {
        const int coordinator = group_.world_rank_of(ballot);
        owner_.send(coordinator, group_.id, Say::join, round_.accepted, last_completed_);
        // Twice the timeout: the coordinator may itself wait that long for a member.
        wait_for(
            {coordinator}, [](int) { return false; }, 2 * owner_.timeout_);
      }
    }
    return *round_.decision;
  }

 private:
  int own_rank() const { return owner_.roster_.own_rank; }

  // Returns once there is a decision, or each of the ranks is done, gone, silent or later than `limit`.
  template <typename IsDone>
  void wait_for(std::vector<int> ranks, IsDone is_done, Duration limit) {
    const Duration silence_limit = std::min(longest_silence, owner_.timeout_);
    std::map<int, Duration> last_heard;
    Stopwatch stopwatch;
    for (Duration waited{}, next_ping{}; !round_.decision && waited < limit; waited = stopwatch.lap()) {
      for (const int rank : std::exchange(round_.heard, {})) last_heard[rank] = waited;
      std::erase_if(ranks, [&](int rank) {
        return is_done(rank) || owner_.control_.is_gone(rank) || waited - last_heard[rank] > silence_limit;
      });
      if (ranks.empty()) return;
      if (waited >= next_ping) {
        for (const int rank : ranks) owner_.send(rank, group_.id, Say::ping);
        next_ping = waited + ping_interval;
      }
      waiter_.sleep(lock_, owner_.changed_, 10ms);
    }
  }

  // A rank that joined and then finalized has given up on this one, and may have finished the job without it.
  bool may_go_on_elsewhere(int rank) const {
    const std::optional<Departure> departure = owner_.control_.departure_of(rank);
    if (!departure || departure->kind == Departure::Kind::unreachable) return true;
    return departure->kind == Departure::Kind::finalized && round_.joiners.contains(rank);
  }

  void require_majority(const std::vector<int>& present) const {
    const std::set<int> is_present(present.begin(), present.end());
    std::vector<int> missing;
    for (const int rank : group_.world_ranks) {
      if (!is_present.contains(rank) && may_go_on_elsewhere(rank)) missing.push_back(rank);
    }
    if (present.size() > missing.size()) return;
    fail(TUTTI_ERROR_TIMEOUT,
         "Shrinking group \"{}\": world {} took part, but {} did not, and may still be running. Going on without a "
         "majority could split the job in two.",
         group_.name, format_ranks(present), format_ranks(missing));
  }

  void coordinate() {
    round_.joiners[own_rank()] = {last_completed_, round_.accepted};
    wait_for(
        group_.world_ranks, [&](int rank) { return round_.joiners.contains(rank); }, owner_.timeout_);
    if (round_.decision) return;

    Proposal latest;
    Survivors joined{group_id_from(random_value<uint64_t>()), last_completed_};
    for (const int rank : group_.world_ranks) {
      const auto joiner = round_.joiners.find(rank);
      if (joiner == round_.joiners.end()) continue;
      if (joiner->second.accepted.ballot > latest.ballot) latest = joiner->second.accepted;
      if (owner_.control_.is_gone(rank)) continue;
      joined.world_ranks.push_back(rank);
      joined.last_completed = std::min(joined.last_completed, joiner->second.last_completed);
    }
    require_majority(joined.world_ranks);

    round_.accepted = {group_.rank, latest.ballot >= 0 ? latest.survivors : joined};
    round_.acceptors = {own_rank()};
    tell(joined.world_ranks, Say::propose);
    wait_for(
        joined.world_ranks, [&](int rank) { return round_.acceptors.contains(rank); },
        std::min(longest_silence, owner_.timeout_));
    if (round_.decision) return;
    require_majority(std::vector(round_.acceptors.begin(), round_.acceptors.end()));
    round_.decision = round_.accepted.survivors;
    // Also to those left out: a stopped rank that wakes after the others have finished must not go on alone.
    tell(group_.world_ranks, Say::decided);
  }

  void tell(const std::vector<int>& ranks, Say say) {
    for (const int rank : ranks) {
      if (rank != own_rank()) owner_.send(rank, group_.id, say, round_.accepted);
    }
  }

  Shrinker& owner_;
  std::unique_lock<std::mutex>& lock_;
  ControlWaiter& waiter_;
  const Membership& group_;
  Round& round_;
  uint64_t last_completed_;
};

Shrinker::Shrinker(const Roster& roster, Control& control, Duration timeout)
    : roster_(roster), control_(control), timeout_(timeout) {
  control.subscribe(Topic::shrink, [this](int from, Reader& body, Descriptor) { on_message(from, body); });
}

Survivors Shrinker::agree(const Membership& group, uint64_t last_completed, ControlWaiter& waiter) {
  std::unique_lock lock(mutex_);
  return Attempt(*this, lock, group, last_completed, waiter).run();
}

void Shrinker::send(int to, uint64_t group_id, Say say, const Proposal& proposal, uint64_t last_completed) {
  const Survivors& survivors = proposal.survivors;
  control_.post(to, Topic::shrink,
                Writer()
                    .put(group_id)
                    .put(say)
                    .put(last_completed)
                    .put(proposal.ballot)
                    .put(survivors.id)
                    .put(survivors.last_completed)
                    .put_list(survivors.world_ranks));
}

void Shrinker::on_message(int from, Reader& body) {
  const auto group_id = body.get<uint64_t>();
  const auto say = body.get<Say>();
  const auto last_completed = body.get<uint64_t>();
  const Proposal proposal{body.get<int>(), {body.get<uint64_t>(), body.get<uint64_t>(), body.get_list<int>()}};
  for (const int rank : proposal.survivors.world_ranks) {
    if (rank < 0 || rank >= roster_.size())
      fail(TUTTI_ERROR_NETWORK, "It proposed the rank {}, which does not exist.", rank);
  }

  const std::lock_guard lock(mutex_);
  Round& round = rounds_[group_id];
  round.heard.insert(from);
  changed_.notify_all();
  if (round.decision) {
    if (say == Say::ping || say == Say::join || say == Say::propose)
      send(from, group_id, Say::decided, {0, *round.decision});
  } else if (say == Say::ping) {
    send(from, group_id, Say::pong);
  } else if (say == Say::join) {
    round.joiners[from] = {last_completed, proposal};
  } else if (say == Say::propose && proposal.ballot == round.ballot) {
    round.accepted = proposal;
    send(from, group_id, Say::accept);
  } else if (say == Say::accept) {
    round.acceptors.insert(from);
  } else if (say == Say::decided) {
    round.decision = proposal.survivors;
  }
}

}  // namespace tutti
