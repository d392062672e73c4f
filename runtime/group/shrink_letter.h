// What the members of a group tell each other while they shrink it. A member's place is its rank in that group.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

namespace tutti::shrink {

// A set of members, with one bit for each.
class Places {
 public:
  bool contains(int place) const {
    return word_of(place) < words_.size() && (words_[word_of(place)] & bit_of(place)) != 0;
  }
  void insert(int place) {
    words_.resize(std::max(words_.size(), word_of(place) + 1));
    words_[word_of(place)] |= bit_of(place);
  }
  void merge(const Places& other) {
    words_.resize(std::max(words_.size(), other.words_.size()));
    for (size_t word = 0; word < other.words_.size(); ++word) words_[word] |= other.words_[word];
  }
  bool operator==(const Places&) const = default;
  static auto fields(auto& self) { return std::tie(self.words_); }

 private:
  static size_t word_of(int place) { return static_cast<size_t>(place) / 64; }
  static uint64_t bit_of(int place) { return uint64_t{1} << place % 64; }

  std::vector<uint64_t> words_;  // The last is never 0.
};

// A count in the high half, and its coordinator's place in the low one. 0 is none.
using Ballot = uint64_t;

enum class Phase : uint64_t {
  gather,   // Who is there, and what have they accepted?
  confirm,  // The voters warn those that they leave out, and check that they reach each other.
  accept,
  give_up,  // There is no majority.
};

struct Step {
  Ballot ballot = 0;
  Phase phase = Phase::gather;

  auto operator<=>(const Step&) const = default;  // NOLINT(modernize-use-nullptr): it mistakes the comparison with 0
};

struct Proposal {
  Ballot ballot = 0;
  uint64_t id = 0;
  uint64_t last_completed = 0;
  Places survivors;

  static auto fields(auto& self) { return std::tie(self.ballot, self.id, self.last_completed, self.survivors); }
};

// Goes down the tree.
struct Request {
  Step step;
  Places voters;
  Proposal proposal;  // To accept.
  Places missing;     // For giving up.

  static auto fields(auto& self) { return std::tie(self.step, self.voters, self.proposal, self.missing); }
};

// Comes up the tree. It does no harm to merge one member's part twice.
struct Report {
  struct Conflict {
    int32_t place;
    int32_t unreachable;

    auto operator<=>(const Conflict&) const = default;  // NOLINT(modernize-use-nullptr): as above
  };

  Step step;
  Places present;
  uint64_t last_completed = UINT64_MAX;
  Proposal accepted;  // The latest.
  Places cleared;     // They have ended, and cannot have voted in a shrink that has none of the voters.
  std::vector<Conflict> conflicts;

  void merge(const Report& other) {
    present.merge(other.present);
    last_completed = std::min(last_completed, other.last_completed);
    if (other.accepted.ballot > accepted.ballot) accepted = other.accepted;
    cleared.merge(other.cleared);
    conflicts.insert(conflicts.end(), other.conflicts.begin(), other.conflicts.end());
  }
  static auto fields(auto& self) {
    return std::tie(self.step, self.present, self.last_completed, self.accepted, self.cleared, self.conflicts);
  }
};

// How far a rank is with the shrink of one group.
struct Status {
  Ballot promised = 0;  // It accepts nothing of a lower ballot.
  uint32_t calls = 0;   // Of the shrink, which can be called again after it has failed.
  bool is_in_call = false;

  static auto fields(auto& self) { return std::tie(self.promised, self.calls, self.is_in_call); }
};

struct Letter {
  uint64_t group_id = 0;
  Status status;
  bool wants_answer = false;
  std::optional<Request> request;
  std::optional<Report> report;
  std::optional<Proposal> decision;

  static auto fields(auto& self) {
    return std::tie(self.group_id, self.status, self.wants_answer, self.request, self.report, self.decision);
  }
};

// What a rank keeps of the shrink of one group.
struct Round {
  Status status;
  Proposal accepted;
  Ballot given_up = 0;
  std::optional<Proposal> decision;
  std::vector<std::pair<int, Letter>> inbox;  // By world rank, and only during a call.
  bool is_retired = false;                    // It may be forgotten.
};

}  // namespace tutti::shrink
