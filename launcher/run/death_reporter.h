// The shim as a witness. It holds the report of each of its rank's worlds (see peers/death_report.h), and delivers it
// to the ranks of other hosts once the rank has ended without withdrawing it. One thread calls, and only `finish`
// blocks.
#pragma once

#include <list>

#include "peers/death_report.h"
#include "peers/dialer.h"

namespace tutti::launcher {

class DeathReporter {
 public:
  // Listens, and sets TUTTI_LAUNCHER_SOCKET for the programs that this process starts.
  void open();
  // Adds what to wait for, and returns when to call again at the latest.
  Instant advance(std::vector<pollfd>& events);
  // Waits a little for recipients that have neither taken a report nor refused it.
  void finish();

 private:
  struct Client {
    Descriptor socket;
    Descriptor report_file;
  };

  class Delivery final : Dialer {
   public:
    Delivery(const DeathReport& report, const DeathReport::Recipient& recipient);
    // None once it is done, or given up.
    std::optional<Instant> advance(std::vector<pollfd>& events);
    bool has_failed_everywhere() const;

   private:
    std::optional<Handshake> handshake_with(Target& target) override;
    Duration pause_after_failure(Target& target, Duration now) override;
    bool shake_hands(Connection& connection) override;

    Secret secret_;
    int own_name_;
    int recipient_;
    Instant begun_ = Clock::now();
  };

  static bool has_ended(Client& client);
  void deliver(const Descriptor& report_file);

  Descriptor listener_;
  std::list<Client> clients_;
  std::list<Delivery> deliveries_;
};

}  // namespace tutti::launcher
