#include "bootstrap/rendezvous.h"

#include "bootstrap/tracker_worker.h"

namespace tutti {

Rendezvous::Rendezvous(const Invitation& invitation, int rank, int size, const Settings& settings,
                       std::function<void()> check)
    : invitation_(invitation) {
  tracker::Directions directions =
      tracker::directions_to(tracker::parse_address(invitation.address), settings, invitation.job);
  // It listened before the invitation was written.
  directions.retries = 0;
  directions.source = "TUTTI_SOCKET_IFNAME";
  worker_ = tracker::start_invited_worker(directions, rank, size, settings, std::move(check));
}

Rendezvous Rendezvous::lead(const Invitation& invitation, int newcomers, const Settings& settings,
                            std::function<void()> check) {
  return {invitation, 0, 1 + newcomers, settings, std::move(check)};
}

Rendezvous Rendezvous::attend(const Invitation& invitation, const Settings& settings, std::function<void()> check) {
  return {invitation, TUTTI_NO_RANK, 0, settings, std::move(check)};
}

// The members' table may be longer than a block, so it goes in pieces, of which an incomplete one is the last.
std::shared_ptr<const RankTable> Rendezvous::gather(const std::string& mine, Duration timeout) {
  const bool leads = worker_->rank() == 0;
  const std::shared_ptr<const RankTable> first =
      worker_->all_gather(leads ? mine.substr(0, tracker::most_block_bytes) : mine, timeout);
  std::string of_members((*first)[0]);
  for (size_t piece_bytes = of_members.size(); piece_bytes == tracker::most_block_bytes;) {
    const auto more = worker_->all_gather(leads ? mine.substr(of_members.size(), piece_bytes) : "", timeout);
    of_members += (*more)[0];
    piece_bytes = (*more)[0].size();
  }
  Reader reader(of_members);
  const RankTable members(invitation_.members, reader);
  return std::make_shared<RankTable>(
      size(), [&](int rank) { return rank < members.size() ? members[rank] : (*first)[rank - members.size() + 1]; });
}

std::optional<Secret> Rendezvous::key(Duration timeout) {
  const std::string users = worker_->agree_on_secret(timeout);
  if (users.empty()) return {};
  return prove(prove(Secret{}, users), "growth " + invitation_.job);
}

void Rendezvous::conclude(Duration timeout) {
  worker_->all_gather("", timeout);
  worker_->end_gathers();
}

}  // namespace tutti
