// What a tracker and its workers say to each other. Messages travel on a Connection, after its handshake, and each
// begins with its kind.
//
//   tracker: greeting          worker: join
//   tracker: welcome           once all have joined
//   worker:  block             tracker: blocks, a RankTable, once all have sent theirs; for each gather
//   worker:  started
//
// A worker that has waited too long says `overdue`, since only the tracker knows who is missing. Either end may say
// `failure`.
//
// Where the tracker outlives init, a worker that has started is a member in its lobby:
//
//   member:   presence         with a token, which makes a new connection take the place of one that was reset
//   member:   finalized        or failure
//   member:   invitation       on a connection of its own, for as long as that lasts
//   newcomer: knock            tracker: invitation. To the inviter: knock, with the newcomer's complaint
//   newcomer: join             once it is a member
//   launcher: replacement      tracker: replacement, with a Verdict
#pragma once

#include <string>
#include <string_view>

#include "support/secret.h"
#include "support/wire.h"

namespace tutti::tracker {

enum class Kind : uint8_t {
  greeting,
  join,
  welcome,
  block,
  blocks,
  overdue,
  started,
  finalized,
  failure,
  // A connection that begins with one of these is for the lobby.
  knock,
  invitation,
  replacement,
  presence,
};

inline constexpr int most_workers = 1 << 20;
inline constexpr size_t most_name_bytes = 256;
inline constexpr size_t most_block_bytes = 64 << 10;

inline Writer begin(Kind kind) { return Writer().put(kind); }

inline std::string failure_message(const Error& error) {
  Writer writer = begin(Kind::failure);
  put_error(writer, error);
  return writer.bytes();
}

[[noreturn]] inline void refuse_message() { fail(TUTTI_ERROR_NETWORK, "it sent a garbled message"); }

struct Applicant {
  int rank = TUTTI_NO_RANK;
  int size = 0;  // 0: unknown.
  int pid = 0;
  std::string host;
  std::string task;
};

inline std::string join_message(const Applicant& applicant) {
  Writer writer = begin(Kind::join);
  writer.put(applicant.rank).put(applicant.size).put(applicant.pid);
  return writer.put_text(applicant.host).put_text(applicant.task).bytes();
}

inline Applicant get_applicant(Reader& reader) {
  Applicant applicant{reader.get<int>(), reader.get<int>(), reader.get<int>(), reader.get_text(), reader.get_text()};
  if (applicant.rank < TUTTI_NO_RANK || applicant.rank >= most_workers || applicant.size < 0 ||
      applicant.size > most_workers || applicant.host.size() > most_name_bytes ||
      applicant.task.size() > most_name_bytes) {
    refuse_message();
  }
  return applicant;
}

struct Knock {
  std::vector<uint64_t> tried;  // The digests of invitations.
  std::string complaint;        // Why it could not follow the last.

  static auto fields(auto& self) { return std::tie(self.tried, self.complaint); }
};

// On a process of a launcher's that has ended.
struct Verdict {
  bool had_joined = false;
  std::string objection;  // To replacing it, as a phrase.

  static auto fields(auto& self) { return std::tie(self.had_joined, self.objection); }
};

// The handshake's key. `job` is no secret, but keeps apart the jobs that may come to one port.
inline Secret make_key(std::string_view secret, std::string_view job = {}) {
  return prove(Secret{}, Writer().put_text("tracker").put_text(job).put_text(secret).bytes());
}

// Stands for the tracker's rank in the handshake. Another job's tracker hangs up on it before any proof, so a proof
// that fails is that of this job's tracker.
inline int job_tag(std::string_view job) { return job.empty() ? 0 : static_cast<int>(digest(job) >> 33); }

}  // namespace tutti::tracker
