// A rail is the way between one address of this host and one of another. This is what an endpoint has learnt of it, for
// all of its connections to that host.
//
// A rail that has failed rests for 2 s, and is then probed twice a second. One that never answered is probed every 30 s
// at the least. Hosts that share no subnet use the address that the control plane has reached, and any that it reached
// before. A rank warns once of an interface of its own that is down. Of any other failure, the lower rank warns.
#pragma once

#include <vector>

#include "../common/rest.h"
#include "address.h"

namespace tutti::tcp {

class Inquiry;

class Rail {
 public:
  // The addresses have no ports. Without `local`, the routing table chooses.
  Rail(const std::optional<Address>& local, const Address& remote) : local_(local), remote_(remote) {}

  const Address& remote() const { return remote_; }
  Descriptor dial(uint16_t port) const { return start_connecting(local_, remote_.with_port(port)); }

  // A rail that has failed rests. Meanwhile it is used only where no other works.
  void note_failure(Clock::time_point now);
  // It was not ready with the others in a handshake. A busy host can cause that too, so the probes must confirm it.
  void note_late(Clock::time_point now);
  // A connection has lasted without it, after those with it had died young. `is_alone`: it lacked no other suspect.
  void blame(const tutti_net_host_t& host, bool is_alone, Clock::time_point now);
  void acquit() { blames_ = 0; }
  bool is_blamed() const { return blames_ != 0; }
  void rest(Clock::time_point now, Clock::duration time) { rest_.extend(now, time); }
  Clock::duration rest_left(Clock::time_point now) const { return rest_.left(now); }

  // A new connection could take it, or has gone without it and has this socket on another.
  void note_working(const tutti_net_host_t& host, const std::string& interface, const std::string& peer_name);
  void note_missed(const tutti_net_host_t& host, const Descriptor& socket);
  bool has_worked() const { return !name_.empty(); }
  // Whether the last that is known of it is good.
  bool is_expected_to_work() const { return is_expected_to_work_; }

  // For connections that lack it. Now and then it calls the port, and counts a revival when that host answers.
  void probe(const tutti_net_host_t& host, uint16_t port, Clock::time_point now);
  uint32_t revivals() const { return revivals_; }

 private:
  void report(const tutti_net_host_t& host, const std::string& fault);
  void report_silence(const tutti_net_host_t& host);

  std::optional<Address> local_;
  Address remote_;
  std::string name_;
  std::string interface_;
  std::optional<int> unanswered_probes_;  // While it is in doubt whether it has failed.
  int times_late_ = 0;                    // In a row.
  int blames_ = 0;
  bool is_expected_to_work_ = false;
  bool is_excused_ = false;  // It rests on a mere suspicion, which is worth no warning.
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
  bool is_suspect;    // It works, and is left out to see whether that helps.
};

// The streams that a handshake has given.
struct Bundle {
  std::vector<Descriptor> sockets;
  std::vector<Rail*> rail_of_socket;
  size_t rails = 0;
  bool has_fallback = false;      // Whichever rail fails, another is known to have worked.
  std::vector<SpareRail> spares;  // Only the connecting side has these two.
  Inquiry* inquiry = nullptr;
};

}  // namespace tutti::tcp
