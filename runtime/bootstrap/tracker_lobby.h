// A tracker's work past init: it knows who is in the job, lets newcomers wait until a group grows, and tells a launcher
// whether to replace a rank. It only passes invitations on: the members and their newcomers then meet at a tracker of
// their own. Pure: messages in, messages out.
//
// A place is the rank that a process was started as, which its replacement keeps.
#pragma once

#include <map>
#include <set>

#include "bootstrap/tracker_meeting.h"

namespace tutti::tracker {

class Lobby {
 public:
  // It gets each member that vanishes or gives up.
  using NoteLoss = std::function<void(const Error& cause, bool has_given_up)>;

  // Neither function may call back.
  Lobby(int replacements, Meeting::Send send, NoteLoss note_loss)
      : replacements_(replacements), send_(std::move(send)), note_loss_(std::move(note_loss)) {}

  static bool is_addressed_by(std::string_view first_message);
  // For a worker whose init has ended.
  void enrol(WorkerId id, const Applicant& member);
  // As in Meeting.
  void hear(WorkerId id, std::string_view message);
  void lose(WorkerId id, std::string_view how);

  bool has_members() const { return !members_.empty(); }
  bool is_member(WorkerId id) const { return members_.contains(id); }
  int admitted_newcomers() const { return admitted_newcomers_; }

 private:
  struct Request {
    int count = 0;
    std::string invitation;
  };

  void hear_knock(WorkerId id, const Knock& knock);
  Verdict judge(int place, bool has_failed);
  void note_vacancy(int place, const Error& cause, bool has_given_up);
  void answer_those_that_wait();

  int replacements_;
  const bool has_launcher_ = replacements_ > 0;
  Meeting::Send send_;
  NoteLoss note_loss_;

  std::map<WorkerId, Applicant> members_;
  bool has_had_members_ = false;
  int admitted_newcomers_ = 0;
  std::set<int> vacant_places_;
  std::set<int> awaited_places_;  // Their replacements have not joined yet.
  std::set<int> closed_places_;   // Nobody will come for them.

  std::map<WorkerId, Request> requests_;
  std::map<WorkerId, std::vector<uint64_t>> waiting_;  // With what they have tried.
};

}  // namespace tutti::tracker
