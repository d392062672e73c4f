// The stages of init that need all ranks. Each ends in a gather that carries every rank's failure, if it had one, so
// that all ranks fail together and with the same reason.
#pragma once

#include <functional>
#include <memory>

#include "bootstrap/bootstrap.h"
#include "control/roster.h"
#include "control/sockets.h"
#include "link/net_plugin.h"
#include "support/log.h"
#include "support/wire.h"
#include "topology/cpus.h"

namespace tutti {

class Enrolment {
 public:
  Enrolment(Bootstrap& bootstrap, Settings& settings, Roster& roster)
      : bootstrap_(bootstrap), settings_(settings), roster_(roster) {}

  // Runs `work` on every rank, and returns what each wrote.
  std::vector<std::string> together(const std::function<void(Writer&)>& work);

  // Agrees on settings and the secret, and finds the ranks that may share this host.
  void introduce();
  // Proves who shares a host.
  void find_hosts();
  // Listens, if there is more than one host, and swaps the addresses.
  void publish_addresses();
  // The first plugin that works on every rank. Null where the job needs none and names none.
  std::unique_ptr<net::Plugin> choose_plugin(const Log& log);

  Listeners take_listeners() { return std::move(listeners_); }
  // On this rank's machine, and on the job's most crowded one.
  double own_ranks_per_core() const { return own_ranks_per_core_; }
  double most_ranks_per_core() const { return most_ranks_per_core_; }

 private:
  struct Introduction {
    std::string host_name;
    uint64_t machine = 0;  // Ranks of one machine share its cores.
    uint64_t host = 0;     // Ranks of one host can reach each other's Unix sockets, probably.
    CpuAllowance cpus;
  };

  void write_introduction(Writer& writer);
  void measure_crowding();

  Bootstrap& bootstrap_;
  Settings& settings_;
  Roster& roster_;
  Listeners listeners_;
  std::vector<Introduction> introductions_;
  double own_ranks_per_core_ = 1;
  double most_ranks_per_core_ = 1;
};

}  // namespace tutti
