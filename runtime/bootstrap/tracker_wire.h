// What a tracker and its workers say to each other. Messages travel on a Connection, after its handshake, and each
// begins with its kind.
//
//   tracker: greeting          worker: join
//   tracker: welcome           once all have joined
//   worker:  block             tracker: blocks, a RankTable, once all have sent theirs; for each gather
//   worker:  started           and later finalized, unless the tracker ends with init
//
// A worker that has waited too long says `overdue`, since only the tracker knows who is missing. Either end may say
// `failure`.
//
// In the lobby, after the greeting:
//
//   member:   invitation       which stands as long as its connection
//   newcomer: knock            tracker: invitation, one that the newcomer has not tried
//   newcomer: join             once it is a member, and later finalized
//   launcher: replacement      tracker: replacement, with yes or no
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

// The handshake's key. `job` is no secret, but keeps apart the jobs that may come to one port.
inline Secret make_key(std::string_view secret, std::string_view job = {}) {
  return prove(Secret{}, Writer().put_text("tracker").put_text(job).put_text(secret).bytes());
}

// Stands for the tracker's rank in the handshake. Another job's tracker hangs up on it before any proof, so a proof
// that fails is that of this job's tracker.
inline int job_tag(std::string_view job) { return job.empty() ? 0 : static_cast<int>(digest(job) >> 33); }

}  // namespace tutti::tracker
