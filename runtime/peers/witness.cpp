#include "peers/witness.h"

#include <poll.h>

#include "peers/sockets.h"
#include "support/error.h"

namespace tutti {
namespace {

// How the names begin that a warning to the rank comes from.
std::string warning_for(const Roster& roster, int world_rank) {
  return "tutti-" + to_hex(prove(roster.secret, fmt::format("left out {}", world_rank))).substr(0, 32);
}

}  // namespace

Witness::Witness(const Roster& roster, int listener)
    : roster_(roster), listener_(listener), own_warning_(warning_for(roster, roster.own_rank)) {}

bool Witness::leave_out(int world_rank) {
  {
    const std::lock_guard lock(mutex_);
    left_out_.insert(world_rank);
  }
  if (!roster_.is_local(world_rank)) return false;
  const std::string own_name = fmt::format("{}-{:x}", warning_for(roster_, world_rank), random_value<uint64_t>());
  if (dial_name_from(own_name, roster_.local_name_of(world_rank))) return false;
  const int problem = errno;
  if (problem == ECONNREFUSED) return true;
  fail(TUTTI_ERROR_SYSTEM, "Cannot tell world {} that a shrink leaves it out: {}. Shrink again.",
       roster_.describe(world_rank), describe_errno(problem));
}

bool Witness::has_left_out(int world_rank) const {
  const std::lock_guard lock(mutex_);
  return left_out_.contains(world_rank);
}

bool Witness::may_have_been_left_out() const {
  const std::lock_guard lock(accepting_);
  pollfd queue{listener_, POLLIN, 0};
  return was_warned_ || poll(&queue, 1, 0) != 0;
}

void Witness::inspect(const Descriptor& accepted) noexcept {
  was_warned_ |= peers_name_starts_with(accepted, own_warning_);
}

}  // namespace tutti
