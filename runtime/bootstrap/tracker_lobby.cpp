#include "bootstrap/tracker_lobby.h"

#include <algorithm>

namespace tutti::tracker {

bool Lobby::is_addressed_by(std::string_view first_message) { return Reader(first_message).get<Kind>() >= Kind::knock; }

void Lobby::hear(WorkerId id, std::string_view message) {
  Reader reader(message);
  switch (reader.get<Kind>()) {
    case Kind::knock:
      waiting_[id] = reader.get_list<uint64_t>();
      return pass_invitations_on();
    case Kind::invitation:
      invitations_[id] = reader.get_text();
      return pass_invitations_on();
    case Kind::join:
      admissions_ += members_.emplace(id, get_applicant(reader)).second ? 1 : 0;
      return;
    case Kind::finalized:
      members_.erase(id);
      return;
    case Kind::replacement: {
      const bool is_allowed = replacements_ > 0 && is_job_running();
      replacements_ -= is_allowed ? 1 : 0;
      return around_.send(id, begin(Kind::replacement).put_flag(is_allowed).bytes());
    }
    default:
      refuse_message();
  }
}

void Lobby::lose(WorkerId id, std::string_view how) {
  invitations_.erase(id);
  waiting_.erase(id);
  if (const auto member = members_.extract(id)) around_.note_death(death_of(member.mapped(), "without finalize", how));
}

// All get it, and those that come too late knock again.
void Lobby::pass_invitations_on() {
  for (const auto& [inviter, invitation] : invitations_) {
    const uint64_t mark = digest(invitation);
    const std::string message = begin(Kind::invitation).put_text(invitation).bytes();
    std::erase_if(waiting_, [&](const auto& newcomer) {
      const bool is_new = std::ranges::count(newcomer.second, mark) == 0;
      if (is_new) around_.send(newcomer.first, message);
      return is_new;
    });
  }
}

void Lobby::turn_away() {
  for (const auto& [id, tried] : std::exchange(waiting_, {})) {
    around_.send(id, failure_message({TUTTI_ERROR_PEER,
                                      "join: the job has ended, and no group of it has taken this process. Its members "
                                      "must call tutti_group_grow."}));
  }
}

}  // namespace tutti::tracker
