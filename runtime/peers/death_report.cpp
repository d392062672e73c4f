#include "peers/death_report.h"

#include <unistd.h>

#include <algorithm>

#include "peers/sockets.h"
#include "support/wire.h"

namespace tutti {
namespace {

// In a larger job, only those that a rank has been in touch with hear of its death.
constexpr int most_ranks_to_tell_all = 64;

}  // namespace

DeathReportWriter::DeathReportWriter(const Roster& roster, const std::string& launcher_socket)
    : roster_(roster), launcher_socket_(launcher_socket) {
  if (launcher_socket.empty() || roster.host_names.size() == 1) return;
  Descriptor connection = dial_name(launcher_socket);
  if (!connection || peer_of(connection).uid != geteuid()) return;
  const Descriptor file = create_memory_file("tutti-death-report", sizeof(DeathReport));
  memory_ = Mapping::shared(file, 0, sizeof(DeathReport), Mapping::Access::read_write);
  report().version = protocol_version;
  report().world_rank = roster.own_rank;
  report().world_size = roster.size();
  report().secret = roster.secret;
  for (int rank = 0; rank < roster.size() && roster.size() <= most_ranks_to_tell_all; ++rank)
    add_recipient(rank, false);
  // Where this fails, the launcher has gone, or sees the socket end without a report.
  send_with(connection, "!", file.get());
  connection_ = std::move(connection);
}

DeathReportWriter::~DeathReportWriter() {
  // Relaxed: see DeathReport.
  if (memory_) report().recipient_count.store(0, std::memory_order_relaxed);
}

DeathReport::Recipient* DeathReportWriter::find(int world_rank) const {
  // Relaxed: only this object writes it.
  const std::span recipients(report().recipients.data(), report().recipient_count.load(std::memory_order_relaxed));
  const auto found = std::ranges::find(recipients, world_rank, &DeathReport::Recipient::world_rank);
  return found == recipients.end() ? nullptr : &*found;
}

void DeathReportWriter::add_recipient(int world_rank, bool was_left_out) {
  if (!memory_ || roster_.is_local(world_rank) || find(world_rank) != nullptr) return;
  const uint32_t count = report().recipient_count.load(std::memory_order_relaxed);
  if (count == report().recipients.size()) return;
  DeathReport::Recipient& recipient = report().recipients[count];
  const std::vector<IpAddress> addresses = roster_.addresses_of(world_rank);
  std::copy_n(addresses.begin(), std::min(addresses.size(), recipient.addresses.size()), recipient.addresses.begin());
  recipient.world_rank = world_rank;
  recipient.was_left_out.store(was_left_out, std::memory_order_relaxed);
  // Release: the process may die at any point, and must not leave a recipient that is half written.
  report().recipient_count.store(count + 1, std::memory_order_release);
}

bool DeathReportWriter::note_left_out(int world_rank) {
  DeathReport::Recipient* recipient = memory_ ? find(world_rank) : nullptr;
  if (recipient == nullptr) return true;
  // Sequentially consistent: it is in memory before the look at the socket, and so before the vote.
  recipient->was_left_out.store(true, std::memory_order_seq_cst);
  return name_of_peer(connection_) == launcher_socket_;
}

}  // namespace tutti
