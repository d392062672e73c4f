#include "rail_watch.h"

namespace tutti::tcp {
namespace {

// TCP has sent the bytes four times by then.
constexpr Clock::duration longest_silence = 1450ms;

}  // namespace

RailWatch::RailWatch(const Bundle& bundle, std::string peer)
    : has_fallback_(bundle.has_fallback), spares_(bundle.spares), peer_(std::move(peer)) {
  for (Rail* rail : bundle.rail_of_socket) watched_.push_back({rail});
}

// The kernel's own figure includes the time for which the stream was idle before.
bool RailWatch::has_fallen_silent(Watched& watched, const OutputState& state, Clock::time_point now) const {
  const bool has_moved = std::exchange(watched.delivered_bytes, state.delivered_bytes) != state.delivered_bytes;
  if (has_moved || !watched.stuck_since) watched.stuck_since = now;
  return has_fallback_ && std::min(now - *watched.stuck_since, state.unanswered_for) >= longest_silence;
}

bool RailWatch::review(std::span<const Stream> streams) {
  const Clock::time_point now = Clock::now();
  if (streams.size() == 1 && spares_.empty() && !has_fallback_) return true;
  bool is_settled = spares_.empty(), has_silent_rail = false;
  for (size_t i = 0; i < streams.size(); ++i) {
    const OutputState state = streams[i].output_state();
    // What the peer has delivered must still be read, and that also tells of the end.
    if (i == 0 && !state.is_established) return true;
    if (state.is_closed) throw Failure("a stream to " + peer_ + " was reset");
    if (state.delivered_bytes == streams[i].taken_bytes()) {
      watched_[i].stuck_since.reset();
      continue;
    }
    is_settled = false;
    if (!has_fallen_silent(watched_[i], state, now)) continue;
    watched_[i].rail->note_failure(now);
    has_silent_rail = true;
  }
  if (has_silent_rail) throw Failure("a link to " + peer_ + " has fallen silent");
  for (const SpareRail& spare : spares_) {
    if (spare.rail->revivals() == spare.revivals) spare.rail->probe(spare.remote.port(), now);
    if (spare.rail->revivals() != spare.revivals) throw Failure(peer_ + " answers at " + spare.remote.text() + " too");
  }
  return is_settled;
}

}  // namespace tutti::tcp
