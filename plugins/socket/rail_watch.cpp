#include "rail_watch.h"

namespace tutti::tcp {
namespace {

// A rail that has carried this much in a connection that lasts is not what kills connections.
constexpr int64_t acquitting_bytes = 1 << 20;

}  // namespace

RailWatch::RailWatch(Endpoint& endpoint, const Bundle& bundle, std::string peer)
    : endpoint_(endpoint),
      has_fallback_(bundle.has_fallback),
      spares_(bundle.spares),
      peer_(std::move(peer)),
      rails_(bundle.rails),
      inquiry_(bundle.has_fallback ? bundle.inquiry : nullptr) {
  for (Rail* rail : bundle.rail_of_socket) watched_.push_back({rail});
  if (!has_fallback_) return;
  // A sender that has long faced a full window asks ever more rarely, so the receiver must notice the silence.
  for (const Descriptor& socket : bundle.sockets) keep_alive(socket);
}

// The kernel's own figure includes the time for which the stream was idle before.
bool RailWatch::has_fallen_silent(Watched& watched, const OutputState& state, Clock::time_point now) const {
  const bool has_moved = std::exchange(watched.delivered_bytes, state.delivered_bytes) != state.delivered_bytes;
  if (has_moved || !watched.stuck_since) watched.stuck_since = now;
  return has_fallback_ && std::min(now - *watched.stuck_since, state.unanswered_for) >= plugin::longest_silence;
}

bool RailWatch::review(std::span<const Stream> streams) {
  const Clock::time_point now = Clock::now();
  if (streams.size() == 1 && spares_.empty() && !has_fallback_) return true;
  const bool has_lasted = now >= made_at_ + Inquiry::youth;
  bool is_settled = spares_.empty(), has_silent_rail = false;
  for (size_t i = 0; i < streams.size(); ++i) {
    const OutputState state = streams[i].output_state();
    Rail& rail = *watched_[i].rail;
    // What the peer has delivered must still be read, and that also tells of the end.
    if (i == 0 && !state.is_established) return true;
    if (state.is_closed) throw Failure("the stream to " + rail.remote().text() + " was reset or has timed out");
    if (has_lasted && state.delivered_bytes >= acquitting_bytes) rail.acquit();
    if (state.delivered_bytes == streams[i].taken_bytes() && !(has_fallback_ && streams[i].wants_to_read())) {
      watched_[i].stuck_since.reset();
      continue;
    }
    is_settled = false;
    if (!has_fallen_silent(watched_[i], state, now)) continue;
    rail.note_failure(now);
    has_silent_rail = true;
  }
  if (has_silent_rail) replace("a link to " + peer_ + " has fallen silent");
  if (rails_ > 1 && endpoint_.budget().was_exhausted_since(made_at_))
    replace("the descriptors of the further links to " + peer_ + " are needed for other peers");
  if (has_lasted) note_survival(now);
  look_at_spares(now);
  return is_settled;
}

void RailWatch::note_survival(Clock::time_point now) {
  if (!inquiry_) return;
  std::exchange(inquiry_, nullptr)->note_survival();
  const bool has_one_suspect = std::ranges::count_if(spares_, &SpareRail::is_suspect) == 1;
  for (SpareRail& spare : spares_) {
    if (std::exchange(spare.is_suspect, false)) spare.rail->blame(endpoint_.host(), has_one_suspect, now);
  }
}

void RailWatch::look_at_spares(Clock::time_point now) {
  for (const SpareRail& spare : spares_) {
    if (spare.is_suspect) continue;
    if (spare.rail->revivals() == spare.revivals) spare.rail->probe(endpoint_.host(), spare.remote.port(), now);
    if (spare.rail->revivals() != spare.revivals) replace(peer_ + " answers at " + spare.remote.text() + " too");
  }
}

// An end with a known cause tells the inquiry nothing.
void RailWatch::replace(const std::string& reason) {
  inquiry_ = nullptr;
  throw Failure(reason);
}

void RailWatch::note_end(std::span<const Stream> streams) {
  if (!has_fallback_) return;
  const Clock::time_point now = Clock::now();
  for (size_t i = 0; i < streams.size(); ++i) {
    if (streams[i].error() == ETIMEDOUT) watched_[i].rail->note_failure(now);
  }
  if (!inquiry_) return;
  if (now >= made_at_ + Inquiry::youth) return inquiry_->note_survival();
  inquiry_->note_early_death();
  for (const SpareRail& spare : spares_) spare.rail->acquit();
}

}  // namespace tutti::tcp
