// The control plane's connections to one rank. To a rank on another host they are replaced when they end or fall
// silent, and no message is lost by that. Only the control thread calls. After std::bad_alloc it can call again.
//
// Refusals alone never name a rank of another host as dead: after patience_with_refusals it is only unreachable. They
// must come with a sign from its lifeline or its sentry. Its launcher's report needs no refusal. A rank that finalizes
// waits up to 1 s for its goodbyes to be acknowledged, and sends them again after a reset.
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
    bool has_left_it_out;  // Of a shrink. The goodbye says so.
    // It may get the message again after std::bad_alloc.
    std::function<void(Message&)> handle;
  };

  ControlPeer(const Roster& roster, std::span<const Interface> own_interfaces, int world_rank);
  ~ControlPeer();

  // Without a message it only connects.
  void post(std::optional<Message>& message);
  // Takes a connection that the rank has made, unless there is no memory.
  void adopt(std::unique_ptr<Connection>& connection);
  void adopt_lifeline(Caller caller, std::unique_ptr<Connection>& connection);

  void serve(const Situation& situation);
  // Adds what to wait for, and returns when to serve again at the latest.
  Instant add_events(std::vector<pollfd>& events) const;

  // These stay until they are noted, which needs memory.
  std::optional<Departure> trouble;  // There is no connection, and no hope of one.
  std::optional<Error> handlers_error;
  std::optional<int> asked_sentry;

  // Whether nothing is left of the rank but refusals, which may be the network's.
  bool is_refused() const { return refusal_ && (connections_.empty() || is_silent_); }
  // On another's word, a refusal from now on means that the rank has gone.
  void believe_refusals() { believes_refusals_ = true; }
  // Whether the rank would notice this one's end, or the first attempt at that has failed.
  bool has_met() const { return lifeline_.is_established() || dial_at_ != Instant{}; }

  bool is_in_touch() const { return !connections_.empty() || loss_; }
  // Whether the last connection has ended in a way that the rank's own end does not explain.
  bool is_cut_off() const { return loss_ && lifeline_.is_established() && !shows_death(); }
  bool is_flushed() const;
  const Descriptor* socket() const { return connections_.empty() ? nullptr : &connections_.front()->socket(); }
  bool is_host_silent() const;
  int repairs() const { return repairs_; }
  // 0 unless the rank is on this host, in this PID namespace, and has been connected.
  pid_t pid() const { return pid_; }

 private:
  void dial(const Situation& situation);
  void note_failed_dial(const Error& error, const Situation& situation);
  bool shows_death() const { return lifeline_.was_closed() && !was_closed_in_order_; }
  bool has_gone(const Situation& situation) const;
  void give_up_as_gone();
  void follow_lifeline(const Situation& situation);
  void send(const Situation& situation);
  Instant end_of_wait_for_goodbye() const;
  void read_from(Connection& connection, const Situation& situation);
  void note_end(size_t index, const Error& error);
  Duration longest_silence() const;
  void check_for_silence();
  void give_up(Departure departure);

  const Roster& roster_;
  std::span<const Interface> own_interfaces_;
  int world_rank_;
  bool is_remote_;
  pid_t pid_ = 0;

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
  bool was_closed_in_order_ = false;      // A connection for messages, since the last sign of life.
  std::optional<Error> refusal_;          // Of the last dial.
  std::optional<Instant> first_refusal_;  // Of those that follow no loss.
  bool believes_refusals_ = false;
  std::optional<Instant> test_at_;  // Whether the connections have outlived a lifeline.
  std::optional<Instant> check_silence_at_;
  bool is_silent_ = false;
  int repairs_ = 0;
  // Of connections that were lost soon after one another, with no message getting through.
  int futile_connections_ = 0;
  uint64_t progress_at_last_loss_ = 0;
  Instant last_loss_{};
};

}  // namespace tutti
