// The control plane's connections to one rank. To a rank on another host they are replaced when they end or fall
// silent, and no message is lost by that. Only the control thread calls. After std::bad_alloc it can call again.
#pragma once

#include <functional>

#include "peers/departure.h"
#include "peers/lifeline.h"
#include "peers/numbering.h"

namespace tutti {

class ControlPeer {
 public:
  struct Situation {
    const ReadySockets& ready;
    bool is_leaving;
    bool has_left_it_out;      // Of a shrink. The goodbye says so.
    bool is_network_in_doubt;  // Some rank is_cut_off().
    // It may get the message again after std::bad_alloc.
    std::function<void(Message&)> handle;
  };

  ControlPeer(const Roster& roster, std::span<const Interface> own_interfaces, int world_rank);

  // Without a message it only connects.
  void post(std::optional<Message>& message);
  // Takes a connection that the rank has made, unless there is no memory.
  void adopt(std::unique_ptr<Connection>& connection);
  void adopt_lifeline(std::unique_ptr<Connection>& connection);

  void serve(const Situation& situation);
  // Adds what to wait for, and returns when to serve again at the latest.
  Instant add_events(std::vector<pollfd>& events) const;

  // These stay until they are noted, which needs memory.
  std::optional<Departure> trouble;  // There is no connection, and no hope of one.
  std::optional<Error> handlers_error;

  bool is_in_touch() const { return !connections_.empty() || loss_; }
  // Whether the last connection has ended in a way that the rank's own end does not explain.
  bool is_cut_off() const { return loss_ && lifeline_.is_established() && !lifeline_.was_closed(); }
  bool is_flushed() const;
  const Descriptor* socket() const { return connections_.empty() ? nullptr : &connections_.front()->socket(); }
  bool is_host_silent() const;
  int repairs() const { return repairs_; }

 private:
  void dial(const Situation& situation);
  void note_failed_dial(const Error& error, const Situation& situation);
  void send(const Situation& situation);
  Instant end_of_wait_for_goodbye() const;
  void read_from(Connection& connection, const Situation& situation);
  void note_end(size_t index, const Error& error);
  void check_for_silence();
  void give_up(Departure departure);

  const Roster& roster_;
  std::span<const Interface> own_interfaces_;
  int world_rank_;
  bool is_remote_;

  std::list<Message> unsent_;
  std::optional<Message> unhandled_;
  // Both sides may have dialled. Messages go out on the first, which within a host never changes.
  std::vector<std::unique_ptr<Connection>> connections_;
  std::optional<RankDialer> dialer_;
  bool is_wanted_ = false;  // It is to be dialled,
  Instant dial_at_{};       // from then on.
  bool has_spoken_ = false;
  std::optional<Instant> said_goodbye_at_;
  bool heard_goodbye_ = false;

  Numbering numbering_;
  Lifeline lifeline_;
  std::optional<Error> loss_;             // Of the last connection, until there is a new one.
  std::optional<Instant> first_refusal_;  // Of those that follow no loss.
  std::optional<Instant> check_silence_at_;
  bool is_silent_ = false;
  int repairs_ = 0;
  // Of connections that were lost soon after one another, with no message getting through.
  int futile_connections_ = 0;
  uint64_t progress_at_last_loss_ = 0;
  Instant last_loss_{};
};

}  // namespace tutti
