// What the launcher tells other hosts when a rank's process has ended: the goodbye that the rank could not say. The
// rank keeps it up to date in shared memory. It hands that over on a Unix socket, whose end the launcher waits for.
//
// The bare news of a death would not do for a shrink, since the rank may have won a partition first. So the rank notes
// here whom it leaves out, before it votes. To the shrink and its model, a report and a goodbye are the same.
//
// Reports go to all ranks of other hosts. In a job of over 64 ranks they go only to those that were connected, up to
// 1,024.
#pragma once

#include <array>
#include <atomic>

#include "peers/roster.h"
#include "support/mapping.h"

namespace tutti {

// It starts as zeros. The launcher reads it only after the socket's end, which orders all these stores before that.
struct DeathReport {
  struct Recipient {
    int32_t world_rank;
    std::atomic<bool> was_left_out;      // Of a shrink, by the rank.
    std::array<IpAddress, 6> addresses;  // The unused have no port.
  };

  uint32_t version;  // Of the protocol.
  int32_t world_rank;
  int32_t world_size;
  Secret secret;
  std::atomic<uint32_t> recipient_count;
  std::array<Recipient, 1024> recipients;
};

// One thread at a time calls.
class DeathReportWriter {
 public:
  // It does nothing unless the job has several hosts, and a process of this user listens on that abstract socket.
  DeathReportWriter(const Roster& roster, const std::string& launcher_socket);
  // Withdraws the report, since the rank has said its own goodbye.
  ~DeathReportWriter();

  // Ranks of this host, and those for which there is no room, are passed over.
  void add_recipient(int world_rank, bool was_left_out);
  // False where the launcher may have sent the report already, since this process has closed the socket.
  bool note_left_out(int world_rank);

 private:
  DeathReport& report() const { return *reinterpret_cast<DeathReport*>(memory_.data()); }
  DeathReport::Recipient* find(int world_rank) const;

  const Roster& roster_;
  std::string launcher_socket_;
  Descriptor connection_;
  Mapping memory_;
};

}  // namespace tutti
