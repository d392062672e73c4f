// The stages of init that need all ranks. Each ends in a gather that carries every rank's failure, if it had one, so
// that all ranks fail together and with the same reason.
//
// 1. Ranks agree on the protocol version, the settings and a secret. The secret is made from a random seed,
//    TUTTI_SECRET and what the bootstrap supplies: the key file, or a key that MPI has carried sealed.
// 2. Ranks prove that they share a host by passing a memory file over an abstract Unix socket. Host names play no part.
// 3. With more than one host, each rank listens on its interfaces and publishes the addresses.
// 4. All take the first plugin that works on every rank.
#pragma once

#include <functional>
#include <memory>

#include "bootstrap/bootstrap.h"
#include "link/net/plugin.h"
#include "peers/endpoints.h"
#include "peers/roster.h"
#include "support/log.h"
#include "support/wire.h"

namespace tutti {

// What each rank wrote in a stage. The members mean what they do in RankTable.
class Answers {
 public:
  explicit Answers(std::shared_ptr<const RankTable> table) : table_(std::move(table)) {}

  int size() const { return table_->size(); }
  std::string_view operator[](int rank) const { return (*table_)[rank].substr(heading_bytes); }
  uint32_t variant_count() const { return table_->variant_count(); }
  std::string_view variant(uint32_t index) const { return table_->variant(index).substr(heading_bytes); }
  uint32_t variant_of(int rank) const { return table_->variant_of(rank); }
  std::vector<int> ranks_where(const std::function<bool(std::string_view answer)>& holds) const {
    return table_->ranks_where([&](std::string_view text) { return holds(text.substr(heading_bytes)); });
  }

 private:
  // The version, and the flag for success.
  static constexpr size_t heading_bytes = sizeof protocol_version + 1;

  std::shared_ptr<const RankTable> table_;
};

class Enrolment {
 public:
  Enrolment(Bootstrap& bootstrap, Settings& settings, Roster& roster)
      : bootstrap_(bootstrap), settings_(settings), roster_(roster) {}

  // Runs `work` on every rank, and returns what each wrote. Equal answers travel once, so a stage should not mix what
  // differs by host with what differs by rank.
  Answers together(const std::function<void(Writer&)>& work);

  // Agrees on settings and the secret.
  void introduce();
  // Checks that all have the same secret, and proves who shares a host.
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
  void derive_secret(const Secret& seed);
  Answers gather_whereabouts();
  void publish_ports();

  Bootstrap& bootstrap_;
  Settings& settings_;
  Roster& roster_;
  Listeners listeners_;
  double own_ranks_per_core_ = 1;
  double most_ranks_per_core_ = 1;
};

}  // namespace tutti
