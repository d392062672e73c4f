#include "bootstrap/presence.h"

namespace tutti::tracker {

void Presence::begin(Contact contact) {
  const std::lock_guard lock(mutex_);
  contact_ = std::move(contact);
  is_announced_ = false;
  token_ = random_value<uint64_t>() | 1;
  try {
    announce();
  } catch (const std::bad_alloc&) {
    // `advance` tries again.
  }
}

bool Presence::is_held() const {
  const std::lock_guard lock(mutex_);
  return contact_.connection || dialer_;
}

void Presence::announce() {
  if (contact_.connection && !is_announced_) contact_.say(tracker::begin(Kind::presence).put(token_).bytes());
  is_announced_ = true;
}

Instant Presence::advance(std::vector<pollfd>& events) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Connection>& connection = contact_.connection;
  try {
    if (Dialer::Target* target = dialer_ ? dialer_->advance(Clock::now() - lost_at_) : nullptr) {
      connection = std::move(target->connection);
      dialer_.reset();
      is_announced_ = false;
    }
    announce();
    if (connection) connection->flush();
    while (connection && connection->receive()) continue;
  } catch (const Error&) {
    // A tracker that has ended closes in order.
    dialer_ = connection && !connection->was_closed_in_order() ? make_dialer(contact_.way_back) : nullptr;
    connection.reset();
    lost_at_ = Clock::now();
  }
  if (connection) events.push_back(connection->awaited_events());
  if (Clock::now() >= lost_at_ + patience_with_refusals) dialer_.reset();
  return dialer_ ? lost_at_ + std::min(dialer_->watch(events), patience_with_refusals) : Instant::max();
}

void Presence::end(const std::optional<Error>& failure) noexcept {
  const std::lock_guard lock(mutex_);
  try {
    if (contact_.connection)
      contact_.say(failure ? failure_message(*failure) : tracker::begin(Kind::finalized).bytes());
  } catch (const std::exception&) {
    // Out of memory. The tracker reports that this worker vanished.
  }
  contact_.connection.reset();
  dialer_.reset();
}

}  // namespace tutti::tracker
