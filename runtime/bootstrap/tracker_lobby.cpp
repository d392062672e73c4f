#include "bootstrap/tracker_lobby.h"

#include <algorithm>

namespace tutti::tracker {

bool Lobby::is_addressed_by(std::string_view first_message) { return Reader(first_message).get<Kind>() >= Kind::knock; }

void Lobby::enrol(WorkerId id, const Applicant& member) {
  members_[id] = member;
  has_had_members_ = true;
  for (std::set<int>* places : {&vacant_places_, &awaited_places_, &closed_places_}) places->erase(member.rank);
}

void Lobby::hear(WorkerId id, std::string_view message) {
  Reader reader(message);
  switch (reader.get<Kind>()) {
    case Kind::knock:
      hear_knock(id, reader.get<Knock>());
      break;
    case Kind::invitation:
      requests_[id] = {reader.get<int>(), reader.get_text()};
      break;
    case Kind::join:
      enrol(id, get_applicant(reader));
      ++admitted_newcomers_;
      break;
    case Kind::finalized:
      if (const auto member = members_.extract(id)) closed_places_.insert(member.mapped().rank);
      break;
    case Kind::failure:
      if (const auto member = members_.extract(id))
        note_vacancy(member.mapped().rank, resignation_of(member.mapped(), reader), true);
      break;
    case Kind::replacement: {
      const int place = reader.get<int>();
      send_(id, begin(Kind::replacement).put(judge(place, reader.get_flag())).bytes());
      break;
    }
    default:
      refuse_message();
  }
  answer_those_that_wait();
}

void Lobby::lose(WorkerId id, std::string_view how) {
  requests_.erase(id);
  waiting_.erase(id);
  if (const auto member = members_.extract(id))
    note_vacancy(member.mapped().rank, death_of(member.mapped(), "without finalize", how), false);
  answer_those_that_wait();
}

void Lobby::hear_knock(WorkerId id, const Knock& knock) {
  waiting_[id] = knock.tried;
  for (const auto& [inviter, request] : requests_) {
    if (!knock.complaint.empty() && !knock.tried.empty() && digest(request.invitation) == knock.tried.back())
      send_(inviter, begin(Kind::knock).put_text(knock.complaint).bytes());
  }
}

void Lobby::note_vacancy(int place, const Error& cause, bool has_given_up) {
  if (!closed_places_.contains(place)) vacant_places_.insert(place);
  note_loss_(cause, has_given_up);
}

Verdict Lobby::judge(int place, bool has_failed) {
  const bool had_joined = awaited_places_.erase(place) == 0;
  const char* objection = !has_failed                      ? "it has succeeded"
                          : closed_places_.contains(place) ? "it has finalized"
                          : members_.empty()               ? "the job is not running"
                          : replacements_ == 0             ? "no replacement is left"
                                                           : "";
  if (*objection == '\0') {
    --replacements_;
    awaited_places_.insert(place);
    vacant_places_.insert(place);
  } else {
    closed_places_.insert(place);
    vacant_places_.erase(place);
  }
  return {had_joined, objection};
}

void Lobby::answer_those_that_wait() {
  std::erase_if(requests_, [&](const auto& entry) {
    const int count = entry.second.count;
    if (!has_launcher_ || closed_places_.empty() || count <= std::ssize(vacant_places_)) return false;
    send_(entry.first,
          failure_message(
              {TUTTI_ERROR_NOT_FOUND, fmt::format("it asks for {} newcomer(s), but `tutti run` starts {}, since a rank "
                                                  "has ended for good. Go on with fewer, or raise --respawn.",
                                                  count, vacant_places_.size())}));
    return true;
  });
  // All get an invitation, and those that come too late knock again.
  for (const auto& [inviter, request] : requests_) {
    const uint64_t mark = digest(request.invitation);
    const std::string message = begin(Kind::invitation).put_text(request.invitation).bytes();
    std::erase_if(waiting_, [&](const auto& newcomer) {
      const bool is_new = std::ranges::count(newcomer.second, mark) == 0;
      if (is_new) send_(newcomer.first, message);
      return is_new;
    });
  }
  if (!has_had_members_ || !members_.empty()) return;
  for (const auto& [id, tried] : std::exchange(waiting_, {}))
    send_(id,
          failure_message({TUTTI_ERROR_PEER, "join: the job has ended, and no group of it has taken this process."}));
}

}  // namespace tutti::tracker
