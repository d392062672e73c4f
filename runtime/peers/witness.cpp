#include "peers/witness.h"

#include <algorithm>

#include "peers/sockets.h"
#include "support/error.h"
#include "support/text.h"

namespace tutti {
namespace {

// Strangers may connect as fast as they are accepted.
constexpr int most_warnings_at_once = 2 * SOMAXCONN;

[[noreturn]] void refuse_to_vote_without_descriptors() {
  fail(TUTTI_ERROR_SYSTEM,
       "Cannot shrink, since this process has closed Tutti's descriptors, and others may have gone on without it. "
       "Close all descriptors only before tutti_init, or in a child.");
}

std::string secret_name(const Roster& roster, const std::string& purpose) {
  return "tutti-" + to_hex(prove(roster.secret, purpose)).substr(0, 32);
}

std::string listener_for_warnings(const Roster& roster, int world_rank) {
  return secret_name(roster, fmt::format("warnings {}", world_rank));
}

// How the name begins that the warning comes from.
std::string warning_from(const Roster& roster, int sender, int receiver) {
  return fmt::format("{}/{}/", sender, secret_name(roster, fmt::format("{} leaves out {}", sender, receiver)));
}

}  // namespace

bool has_closed_its_listener(const Roster& roster, int world_rank) {
  return !dial_name(roster.local_name_of(world_rank)) && errno == ECONNREFUSED;
}

Witness::Witness(const Roster& roster, const std::string& launcher_socket)
    : roster_(roster), death_report_(roster, launcher_socket) {
  if (std::ranges::count(roster.ranks, roster.of(roster.own_rank).host, &RankAddress::host) == 1) return;
  listener_ = listen_on_name(listener_for_warnings(roster, roster.own_rank));
  if (!listener_) fail_system("listen on a Unix socket");
}

void Witness::note_contact(int world_rank) {
  const std::lock_guard lock(mutex_);
  death_report_.add_recipient(world_rank, left_out_.contains(world_rank));
}

void Witness::leave_out(int world_rank) {
  const std::lock_guard lock(mutex_);
  if (left_out_.contains(world_rank)) return;
  if (roster_.is_local(world_rank)) warn(world_rank);
  if (!death_report_.note_left_out(world_rank)) refuse_to_vote_without_descriptors();
  left_out_.insert(world_rank);
}

void Witness::warn(int world_rank) const {
  const std::string own_name =
      fmt::format("{}{:x}", warning_from(roster_, roster_.own_rank, world_rank), random_value<uint64_t>());
  if (!dial_name_from(own_name, listener_for_warnings(roster_, world_rank)) && errno != ECONNREFUSED) {
    const int problem = errno;
    fail(TUTTI_ERROR_SYSTEM, "Cannot tell world {} that a shrink leaves it out: {}. Shrink again.",
         roster_.describe(world_rank), describe_errno(problem));
  }
  // The warning has then come too late.
  if (has_closed_its_listener(roster_, roster_.own_rank)) refuse_to_vote_without_descriptors();
}

bool Witness::has_left_out(int world_rank) const {
  const std::lock_guard lock(mutex_);
  return left_out_.contains(world_rank);
}

bool Witness::can_clear(int world_rank) {
  if (!roster_.is_local(world_rank) || !has_closed_its_listener(roster_, world_rank)) return false;
  // Only now, since a warning can come until its sender has ended.
  const std::lock_guard lock(mutex_);
  return read_warnings() && !warned_by_.contains(world_rank);
}

void Witness::empty_queue() {
  const std::lock_guard lock(mutex_);
  read_warnings();
}

bool Witness::read_warnings() {
  for (int count = 0; count < most_warnings_at_once; ++count) {
    if (!unread_) unread_ = accept_on(listener_);
    is_queue_stuck_ = !unread_ && errno != EAGAIN;
    if (!unread_) return !is_queue_stuck_;
    const std::string name = name_of_peer(unread_);
    const std::optional<int> sender = parse_number<int>(name.substr(0, name.find('/')));
    if (sender && name.starts_with(warning_from(roster_, *sender, roster_.own_rank))) warned_by_.insert(*sender);
    unread_ = {};
  }
  return false;
}

void Witness::add_events(std::vector<pollfd>& events) const {
  const std::lock_guard lock(mutex_);
  // Without a descriptor to accept with, the listener would stay ready.
  if (listener_ && !is_queue_stuck_) events.push_back({listener_.get(), POLLIN, 0});
}

}  // namespace tutti
