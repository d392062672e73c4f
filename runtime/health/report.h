// What one rank says about itself when the job is examined, whether by the watchdog, by `tutti status` or for a file.
// Plain data. Ranks are the world's unless a name says otherwise.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "health/call_log.h"
#include "support/wire.h"

namespace tutti {

// One message that a stalled call waits for, or waits to hand over.
struct Awaited {
  int32_t world_rank = 0;
  uint32_t is_send = 0;
  uint64_t position = 0;  // A transfer needs the peer's TransferCounts to pass it.

  bool operator==(const Awaited&) const = default;
};

// A call that has made no progress for a while.
struct Stall {
  uint64_t id = 0;  // Changes with any progress.
  uint64_t group_id = 0;
  Signature call;
  int64_t waited_ms = 0;
  std::vector<Awaited> awaited;  // None in a receive from any rank.
  int64_t timeout_ms = 0;        // Its group's. No history has it.

  static auto fields(auto& self) {
    return std::tie(self.id, self.group_id, self.call, self.waited_ms, self.awaited, self.timeout_ms);
  }
};

// How many sends and receives a rank has issued to one peer. On the host, only the receives that have answered an
// offer.
struct TransferCounts {
  int64_t world_rank = 0;
  uint64_t sends = 0;
  uint64_t receives = 0;
  uint64_t on_device = 0;
};

struct GroupReport {
  uint64_t id = 0;
  std::string name;
  int rank = 0;  // In the group.
  int size = 0;
  uint64_t begun = 0;  // Sequence numbers of collectives.
  uint64_t completed = 0;
  uint64_t refused = 0;  // The last that was refused.
  std::string failure;
  std::vector<CallRecord> collectives;  // Oldest first.
  std::vector<CallRecord> transfers;
  std::vector<TransferCounts> transfer_counts;
  uint64_t refused_before = 0;  // How many calls in a row were refused before the last.
  std::string refusal;          // Why the first of those was.

  static auto fields(auto& self) {
    return std::tie(self.id, self.name, self.rank, self.size, self.begun, self.completed, self.refused, self.failure,
                    self.collectives, self.transfers, self.transfer_counts, self.refused_before, self.refusal);
  }
  const CallRecord* find_collective(uint64_t sequence) const;
  // Whether the rank went past this number without a call, as it does when a call is refused.
  bool was_refused(uint64_t sequence) const {
    return sequence != 0 && sequence <= refused && refused - sequence <= refused_before;
  }
  // "had this call refused", with the reason.
  std::string describe_refusal() const;
};

enum class Presence : uint8_t { answered, silent, gone };

struct RankReport {
  int rank = 0;
  Presence presence = Presence::answered;
  std::string host;
  int pid = 0;
  // The application's thread is inside Tutti, and it and every busy stream are stalled.
  bool is_blocked = false;
  std::vector<GroupReport> groups;
  std::vector<Stall> stalls;

  static auto fields(auto& self) {
    return std::tie(self.rank, self.presence, self.host, self.pid, self.is_blocked, self.groups, self.stalls);
  }
  const GroupReport* find_group(uint64_t id) const;
};

// Every rank's report, in rank order.
struct JobReport {
  uint64_t job_id = 0;
  std::vector<RankReport> ranks;
};

// What a report should hold beyond each group's last calls.
struct ReportRequest {
  uint64_t depth = 1;     // Calls of each lane.
  uint64_t group_id = 0;  // With a sequence other than 0: only this group, and this call too, however old.
  uint64_t sequence = 0;
};

// The readers check every length, and every rank against the world's size.
RankReport get_report(Reader& reader, int world_size);
void put_job_report(Writer& writer, const JobReport& job);
JobReport get_job_report(Reader& reader);

}  // namespace tutti
