// Draws conclusions from the ranks' reports, and puts them into words. Pure.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "health/report.h"

namespace tutti {

// Whether two ranks' forms of one collective cannot belong together.
bool calls_conflict(const Signature& first, const Signature& second);

// Such as: all_reduce #41 on group "dp": rank 5 (node2) passed 409598 float32, ranks 0-4 ...
// Nothing where the ranks that have made the collective agree on it.
std::optional<std::string> find_disagreement(const JobReport& job, uint64_t group_id, uint64_t sequence);
// Whether every member has answered, and has made the collective or had it refused.
bool have_all_called(const JobReport& job, uint64_t group_id, uint64_t sequence);

struct Deadlock {
  std::string sentence;
  std::vector<std::pair<int, const Stall*>> waits;  // The cycle, with each wait's rank.
  // No rank in it has a thread in Tutti that could go on. Only another thread of the application could break it.
  bool is_total = false;
};
std::optional<Deadlock> find_deadlock(const JobReport& job);

// A rank that others wait for, and that itself waits for nobody.
struct Culprit {
  int rank = 0;
  std::vector<int> waiting_ranks;  // Directly, or through other ranks.
  const Stall* longest = nullptr;  // The longest of their waits,
  int longest_rank = 0;            // and whose it is.
};
// Those with the most waiting ranks first.
std::vector<Culprit> find_culprits(const JobReport& job);

// "rank 2 (node1) has not made this call. Its process answers; its last call was ..."
std::string describe_culprit(const JobReport& job, const Culprit& culprit);
// Such as `all_reduce #42 on group "tensor"`.
std::string describe_stall(const RankReport& rank, const Stall& stall);
// What it waits in and for whom, or else its last call. A rank without a report is silent if `is_live`.
std::string describe_activity(const RankReport& rank, bool is_live);
// The rank's most recent call with its age, or nothing where it has made none.
std::optional<std::string> describe_last_call(const RankReport& rank);

}  // namespace tutti
