#include "group/shrink_contacts.h"

namespace tutti::shrink {
namespace {

constexpr Duration pause_between_questions = 250ms;
// A member whose process answers is waited for until the timeout. One that is silent is left out sooner.
constexpr Duration longest_silence = 10s;

}  // namespace

Standing Contacts::look_at(int world_rank) {
  if (control_.departure_of(world_rank)) return Standing::lost;
  Contact& contact = contacts_[world_rank];
  if (!contact.unanswered_since && now_ >= contact.next_question) {
    send(world_rank, {.wants_answer = true}, Topic::shrink_remark);
    contact.unanswered_since = now_;
  }
  const Duration silence = now_ - contact.unanswered_since.value_or(now_);
  const Duration limit = std::min(longest_silence, timeout_);
  const bool is_absent = contact.status && !contact.status->is_in_call;
  // One that has called as often as this rank has given up.
  if (silence > limit || (is_absent && (now_ > timeout_ || contact.status->calls >= own_.calls))) return Standing::lost;
  if (silence > limit / 5) return Standing::doubtful;
  return is_absent ? Standing::late : contact.status ? Standing::in_call : Standing::unknown;
}

void Contacts::hear(int world_rank, const Status& status) {
  Contact& contact = contacts_[world_rank];
  if (contact.status && contact.status->calls != status.calls) contact.requested = {};
  contact.status = status;
  contact.unanswered_since.reset();
  contact.next_question = now_ + pause_between_questions;
}

std::vector<int> Contacts::callers() const {
  std::vector<int> world_ranks;
  for (const auto& [world_rank, contact] : contacts_) {
    if (contact.status && contact.status->is_in_call) world_ranks.push_back(world_rank);
  }
  return world_ranks;
}

void Contacts::send(int world_rank, Letter letter, Topic topic) {
  letter.group_id = group_id_;
  letter.status = own_;
  control_.post(world_rank, topic, Writer().put(letter));
}

void Contacts::send_once(int world_rank, const Request& request) {
  if (std::exchange(contacts_[world_rank].requested, request.step) != request.step)
    send(world_rank, {.request = request});
}

}  // namespace tutti::shrink
