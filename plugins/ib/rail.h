// A rail is one connection's share of one port: its lanes and their completion queue.
// Once it is destroyed, that adapter neither reads nor writes for the connection.
#pragma once

#include <array>

#include "greeter.h"

namespace tutti::ib {

// A notice from the peer, or the ticket of finished work.
struct Event {
  std::optional<Notice> notice;
  uint16_t ticket;
};

class Rail {
 public:
  Rail(Port& port, const Settings& settings, Mailbox& mailbox, uint32_t nonce);

  const Port& port() const { return port_; }
  const PortAddress& own_address() const { return own_; }
  const PortAddress& peer_address() const { return peer_; }
  uint32_t mailbox_local_key() const { return mailbox_region_->lkey; }

  // Keeps `lane_count` lanes. The first lane of the leading rail carries the records, and that rail greets.
  void pair_with(const PortAddress& peer, size_t lane_count, bool leads);
  // Blocks while the peer's address is resolved. May be repeated after TimedOut.
  void connect(uint32_t peer_nonce);
  Greeter& greeter() { return *greeter_; }
  void dismiss_greeter() { greeter_.reset(); }

  Lane& lane(size_t index) { return lanes_[index]; }
  // A lane to this port itself, made on first use.
  Lane& loopback();

  // Gives the next event, if there is one. Throws for a failed completion.
  std::optional<Event> poll();
  // Asks the peer's adapter for a sign of life, unless it has asked already. Gives for how long none has come, or
  // nothing once `poll` has seen one.
  std::optional<std::chrono::steady_clock::duration> sound();
  // The peer's adapter was waited for in vain.
  void note_unanswered() { is_unanswered_ = true; }
  bool is_unanswered() const { return is_unanswered_; }
  // Throws if the adapter or one of the rail's queues has failed. It costs a system call.
  void check_events();
  // After this the next completion makes the first descriptor readable. The second tells of port events.
  void arm();
  std::array<int, 2> descriptors() const { return {wakeups_->fd, port_.context()->async_fd}; }

 private:
  std::string describe() const { return "from " + port_.name() + " to its " + peer_.name + ": "; }
  std::optional<ibv_event_type> read_fault();
  [[noreturn]] void fail(ibv_wc_status status);

  Port& port_;
  const Settings& settings_;
  uint32_t nonce_;
  unsigned times_down_before_ = 0;
  QueueFault fault_{std::nullopt};  // Outlives the queues.
  PortAddress own_{}, peer_{};
  Owned<ibv_mr> mailbox_region_;
  Owned<ibv_comp_channel> wakeups_;
  Owned<ibv_cq> completions_;
  std::unique_ptr<Greeter> greeter_;
  std::vector<Lane> lanes_;  // The loopback comes last.
  bool has_loopback_ = false;
  std::optional<std::chrono::steady_clock::time_point> sounded_at_;
  bool has_heard_peer_ = false;
  bool is_unanswered_ = false;
};

}  // namespace tutti::ib
