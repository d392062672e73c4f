#include "plan/verify/schedule.h"

#include <vector>

namespace tutti::plan {
namespace {

using std::to_string;

class Schedule {
 public:
  Schedule(const Subject& subject, Effects& effects) : subject_(subject), effects_(effects), ranks_(subject.size()) {
    for (int rank = 0; rank < subject.size(); ++rank) ranks_[rank].steps.resize(subject.plans[rank].steps.size());
  }

  void run() {
    match_messages();
    match_network_steps();
    for (int rank = 0; rank < subject_.size(); ++rank) ready_.push_back(rank);
    while (!ready_.empty()) {
      const int rank = ready_.back();
      ready_.pop_back();
      begin_next_round(rank);
    }
    for (int rank = 0; rank < subject_.size(); ++rank) {
      for (const Step& step : subject_.plans[rank].steps) {
        if (!state_of(rank, step).waiting) continue;
        subject_.fail(rank, step, "is in a deadlock: rank " + to_string(step.peer) + " never reaches the other end");
      }
    }
  }

 private:
  static constexpr int unmatched = -1;

  struct StepState {
    int match = unmatched;  // The index of the peer's step, or of a network_reduce's meeting.
    bool waiting = false;
  };
  struct Send {
    int sender;
    int step;
  };
  struct Meeting {
    std::vector<Leader> leaders;
    size_t arrived = 0;
  };
  struct RankState {
    std::vector<StepState> steps;
    size_t next_round = 0;
    int waiting_steps = 0;
  };

  StepState& state_of(int rank, const Step& step) {
    return ranks_[rank].steps[&step - subject_.plans[rank].steps.data()];
  }

  // For each rank the sends to it, by sender and then in order.
  std::vector<std::vector<Send>> sends_by_receiver() const {
    std::vector<std::vector<Send>> sends(ranks_.size());
    for (int rank = 0; rank < subject_.size(); ++rank) {
      const std::vector<Step>& steps = subject_.plans[rank].steps;
      for (size_t i = 0; i < steps.size(); ++i) {
        if (steps[i].action == Action::send) sends[steps[i].peer].push_back({rank, static_cast<int>(i)});
      }
    }
    return sends;
  }

  void match_messages() {
    const std::vector<std::vector<Send>> sends_to = sends_by_receiver();
    // Where each sender's first unmatched send is in the list at hand. What earlier lists left points elsewhere.
    std::vector<size_t> next_of(ranks_.size());
    for (int rank = 0; rank < subject_.size(); ++rank) {
      const std::vector<Send>& sends = sends_to[rank];
      for (size_t i = sends.size(); i-- > 0;) next_of[sends[i].sender] = i;
      for (const Step& step : subject_.plans[rank].steps) {
        if (!receives(step)) continue;
        const size_t next = next_of[step.peer]++;
        if (next >= sends.size() || sends[next].sender != step.peer)
          subject_.fail(rank, step, "has no matching send on rank " + to_string(step.peer));
        const Step& send = subject_.plans[step.peer].steps[sends[next].step];
        if (send.run != step.run)
          subject_.fail(rank, step, "expects a run of " + to_string(step.run) + ", but gets " + to_string(send.run));
        if (send.gives_wire() != step.gives_wire())
          subject_.fail(rank, step, "differs from its send in whether the message is in the wire format");
        state_of(rank, step).match = sends[next].step;
        state_of(step.peer, send).match = static_cast<int>(&step - subject_.plans[rank].steps.data());
      }
    }
    for (int rank = 0; rank < subject_.size(); ++rank) {
      for (const Step& step : subject_.plans[rank].steps) {
        if (step.action == Action::send && state_of(rank, step).match == unmatched)
          subject_.fail(rank, step, "has no matching receive on rank " + to_string(step.peer));
      }
    }
  }

  // The n-th such steps of leaders that name each other, round a circle, are one reduction.
  void match_network_steps() {
    std::vector<std::vector<const Step*>> steps_of(ranks_.size());
    for (int rank = 0; rank < subject_.size(); ++rank) {
      for (const Step& step : subject_.plans[rank].steps) {
        if (step.action == Action::network_reduce) steps_of[rank].push_back(&step);
      }
    }
    for (int first = 0; first < subject_.size(); ++first) {
      for (size_t n = 0; n < steps_of[first].size(); ++n) {
        if (state_of(first, *steps_of[first][n]).match != unmatched) continue;
        std::vector<Leader>& leaders = meetings_.emplace_back().leaders;
        for (int rank = first; leaders.empty() || rank != first; rank = leaders.back().step->peer) {
          const Step* step = n < steps_of[rank].size() ? steps_of[rank][n] : nullptr;
          if (step == nullptr || state_of(rank, *step).match != unmatched || step->run != steps_of[first][n]->run)
            subject_.fail(first, *steps_of[first][n], "has no matching step on rank " + to_string(rank));
          state_of(rank, *step).match = static_cast<int>(meetings_.size()) - 1;
          leaders.push_back({rank, step});
        }
      }
    }
  }

  void begin_next_round(int rank) {
    RankState& state = ranks_[rank];
    if (state.next_round == subject_.plans[rank].round_ends.size()) return;
    effects_.begin_round(rank);
    for (const Step& step : steps_of_round(subject_.plans[rank], state.next_round++)) {
      if (step.action == Action::network_reduce) {
        enter_network(rank, step);
      } else if (has_peer(step)) {
        meet_or_wait(rank, step);
      } else {
        effects_.run_local(rank, step);
      }
    }
    if (state.waiting_steps == 0) ready_.push_back(rank);
  }

  void meet_or_wait(int rank, const Step& step) {
    const Step& other_end = subject_.plans[step.peer].steps[state_of(rank, step).match];
    StepState& other_state = state_of(step.peer, other_end);
    if (!other_state.waiting) {
      state_of(rank, step).waiting = true;
      ++ranks_[rank].waiting_steps;
      return;
    }
    if (receives(step)) {
      effects_.deliver(step.peer, other_end, rank, step);
    } else {
      effects_.deliver(rank, step, step.peer, other_end);
    }
    other_state.waiting = false;
    if (--ranks_[step.peer].waiting_steps == 0) ready_.push_back(step.peer);
  }

  void enter_network(int rank, const Step& step) {
    Meeting& meeting = meetings_[state_of(rank, step).match];
    if (++meeting.arrived < meeting.leaders.size()) {
      state_of(rank, step).waiting = true;
      ++ranks_[rank].waiting_steps;
      return;
    }
    effects_.reduce_in_network(meeting.leaders);
    for (const Leader& leader : meeting.leaders) {
      if (leader.rank == rank) continue;
      state_of(leader.rank, *leader.step).waiting = false;
      if (--ranks_[leader.rank].waiting_steps == 0) ready_.push_back(leader.rank);
    }
  }

  const Subject& subject_;
  Effects& effects_;
  std::vector<RankState> ranks_;
  std::vector<Meeting> meetings_;
  std::vector<int> ready_;  // Ranks whose round has ended.
};

}  // namespace

void run_schedule(const Subject& subject, Effects& effects) { Schedule(subject, effects).run(); }

}  // namespace tutti::plan
