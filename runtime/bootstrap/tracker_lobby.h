// Where newcomers wait at a tracker until a group grows, and where a launcher asks whether to replace a rank. It only
// passes invitations on: the members and their newcomers then meet at a tracker of their own. Pure: messages in,
// messages out.
#pragma once

#include <map>

#include "bootstrap/tracker_meeting.h"

namespace tutti::tracker {

class Lobby {
 public:
  // None of them may call back. `has_workers` tells whether any of those that began the job is still in it.
  struct Surroundings {
    Meeting::Send send;
    std::function<bool()> has_workers;
    std::function<void(const Error&)> note_death;
  };

  Lobby(int replacements, Surroundings around) : replacements_(replacements), around_(std::move(around)) {}

  static bool is_addressed_by(std::string_view first_message);
  // As in Meeting.
  void hear(WorkerId id, std::string_view message);
  void lose(WorkerId id, std::string_view how);

  bool has_waiting_newcomers() const { return !waiting_.empty(); }
  bool is_job_running() const { return !members_.empty() || around_.has_workers(); }
  // Tells those that wait that the job has ended.
  void turn_away();
  bool has_members() const { return !members_.empty(); }
  int admissions() const { return admissions_; }

 private:
  void pass_invitations_on();

  int replacements_;
  Surroundings around_;
  std::map<WorkerId, std::string> invitations_;
  std::map<WorkerId, std::vector<uint64_t>> waiting_;  // With the digests of the invitations that they have tried.
  std::map<WorkerId, Applicant> members_;              // Newcomers that have joined.
  int admissions_ = 0;
};

}  // namespace tutti::tracker
