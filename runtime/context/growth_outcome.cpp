#include "context/growth_outcome.h"

namespace tutti {
namespace {

// The leader's word mostly comes before the first, which then costs no connection.
constexpr Duration pause_between_inquiries = 200ms;
// A member that is stopped or cut off must not be the only one asked.
constexpr int rounds_for_each_further_member = 5;

}  // namespace

void GrowthOutcome::hear(int from, Question question) {
  if (question == Question::growth_stands) stands_ = true;
  if (question == Question::growth && stands_)
    control_.post(from, Topic::net_question, Writer().put(Question::growth_stands));
}

bool GrowthOutcome::inquire(int members) {
  const Duration waited = inquiring_.lap();
  if (waited < next_round_ + pause_between_inquiries) return true;
  next_round_ = waited;
  const int wanted = 1 + rounds_++ / rounds_for_each_further_member;
  int asked = 0;
  // Each newcomer begins with another member.
  for (int step = 0; step < members && asked < wanted; ++step) {
    const int member = (own_rank_ + 1 + step) % members;
    if (control_.departure_of(member)) continue;
    control_.post(member, Topic::net_question, Writer().put(Question::growth));
    ++asked;
  }
  return asked > 0;
}

}  // namespace tutti
