// A rail is the way between one address of this host and one of another. This is what an endpoint has learnt of it, for
// all of its connections to that host.
#pragma once

#include <vector>

#include "../common/rest.h"
#include "address.h"

namespace tutti::tcp {

class Rail {
 public:
  // The addresses have no ports. Without `local`, the routing table chooses.
  Rail(const std::optional<Address>& local, const Address& remote) : local_(local), remote_(remote) {}

  Descriptor dial(uint16_t port) const { return start_connecting(local_, remote_.with_port(port)); }

  // A rail that has failed rests. Meanwhile it is used only where no other works.
  void note_failure(Clock::time_point now);
  void rest(Clock::time_point now, Clock::duration time) { rest_.extend(now, time); }
  Clock::duration rest_left(Clock::time_point now) const { return rest_.left(now); }

  // A new connection has taken it, with this socket, or has gone without it.
  void note_taken(const tutti_net_host_t& host, const Descriptor& socket, const std::string& peer_name);
  void note_missed(const tutti_net_host_t& host);
  bool has_worked() const { return !name_.empty(); }
  // Whether the last that is known of it is good.
  bool is_expected_to_work() const { return is_expected_to_work_; }

  // For connections that lack it. Now and then it calls the port, and counts a revival when that host answers.
  void probe(uint16_t port, Clock::time_point now);
  uint32_t revivals() const { return revivals_; }

 private:
  std::optional<Address> local_;
  Address remote_;
  std::string name_;
  bool is_expected_to_work_ = false;
  bool is_missed_ = false;
  bool has_warned_ = false;
  plugin::Rest rest_{2s};
  Descriptor probe_;
  Clock::duration probe_interval_{};
  Clock::time_point next_probe_;
  uint32_t revivals_ = 0;
};

// A rail that a connection does without.
struct SpareRail {
  Rail* rail;
  Address remote;
  uint32_t revivals;  // When the connection was made.
};

// The streams that a handshake has given.
struct Bundle {
  std::vector<Descriptor> sockets;
  std::vector<Rail*> rail_of_socket;
  size_t rails = 0;
  bool has_fallback = false;      // Whichever rail fails, another is known to have worked.
  std::vector<SpareRail> spares;  // Only the connecting side knows of them.
};

}  // namespace tutti::tcp
