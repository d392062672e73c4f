// The control plane: ordered, authenticated messages between any two ranks, and word of ranks that have gone.
// Connections open on first use, except that to the rank's sentry.
// One background thread serves them all and sleeps when there is nothing to do.
// Any thread may call, except where noted; only `start` and `stop` block. While there is no memory the thread pauses,
// and then goes on where it was.
//
// It uses Unix sockets within a host and TCP beyond it. It carries memory files, plugin handles, group agreement,
// failures and the watchdog's questions, and it tells of a departure whichever network carries the data. Without memory
// a group still fails on its own rank at once, and the peers are told later.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "peers/acceptor.h"
#include "peers/control_peer.h"
#include "peers/local_ends.h"
#include "peers/witness.h"
#include "support/event.h"
#include "support/log.h"
#include "support/wire.h"

namespace tutti {

class Control {
 public:
  // Runs on the control thread. If it throws, the sender counts as lost; but see can_be_handled_again().
  using Handler = std::function<void(int from, Reader& body, Descriptor&& attachment)>;
  // Runs on the control thread after every event, and returns when it wants to run at the latest.
  // It may add descriptors to wait for. After std::bad_alloc it runs again once there is memory.
  using Chore = std::function<Instant(std::vector<pollfd>& events)>;

  Control(const Roster& roster, Listeners listeners, const std::string& launcher_socket, const Log& log);
  ~Control() { stop({}); }

  // Before `start` only.
  void subscribe(Topic topic, Handler handler) { handlers_[static_cast<size_t>(topic)] = std::move(handler); }
  void add_chore(Chore chore) { chores_.push_back(std::move(chore)); }

  // Waits for a moment at most, until the rank's sentry would notice its end.
  void start();
  // Says goodbye, sends what is queued for no longer than `patience`, and ends the thread.
  void stop(Duration patience);

  // A message to a rank that has gone is dropped.
  void post(int world_rank, Topic topic, const Writer& body, Descriptor attachment = {},
            std::shared_ptr<void> receipt = {});
  // Connects, so that the rank's departure will be noticed.
  void watch(int world_rank);
  bool is_watched(int world_rank) const;
  // Makes the chores run soon.
  void wake();

  // The first reason given for a rank is kept, unless a more definite one comes.
  void note_departure(int world_rank, const Departure& departure);
  void note_unreachable(int world_rank, const Error& reason);
  std::optional<Departure> departure_of(int world_rank) const;
  // Whether the rank has left the job, as far as can be told from here.
  bool is_gone(int world_rank) const;
  // Whether a rank of this host is sure to write to no shared memory any more.
  bool has_ended(int world_rank) const;
  bool has_lost_a_rank() const;
  Witness& witness() { return witness_; }

  // On the control thread only, and null unless connected.
  const Descriptor* socket_to(int world_rank) const;
  // On the control thread only. Whether the descriptor had an event when the thread last woke.
  bool is_ready(const Descriptor& descriptor) const { return ready_.contains(descriptor); }
  // On the control thread only. Whether not even the kernel of the rank's host answers.
  bool is_host_silent(int world_rank) const;
  // On the control thread only. How often a connection to the rank was replaced.
  int repairs_of(int world_rank) const;

 private:
  struct Outgoing {
    int world_rank;
    std::optional<Message> message;
  };

  Acceptor<Connection>::Rules rules_for_visitors();
  void interview(std::unique_ptr<Connection>& connection);
  void note_report_of_death(int world_rank, bool has_kept_this_rank);
  void run();
  // False once the thread is to end.
  bool serve_once(std::optional<Instant> stop_by);
  std::optional<Instant> time_to_stop() const;
  // False if the thread is to end first.
  bool await_memory() const;
  void take_outgoing();
  ControlPeer& peer_of(int world_rank);
  void serve_peers(bool is_leaving);
  void inquire_after(int world_rank, ControlPeer& peer, bool is_network_in_doubt);
  void answer_inquiries();
  void notice_sentry();
  void handle(int world_rank, Message& message);
  bool is_flushed() const;
  void sleep(Instant until);

  const Roster& roster_;
  const Log& log_;
  const std::vector<Interface> interfaces_;
  Witness witness_;
  LocalEnds local_ends_{roster_};
  Acceptor<Connection> acceptor_;
  bool has_warned_of_shortage_ = false;
  Event wake_event_;
  // The program has closed the event, and so presumably all of Tutti's descriptors. Relaxed: it publishes nothing.
  std::atomic<bool> has_lost_descriptors_{false};
  std::array<Handler, static_cast<size_t>(Topic::count)> handlers_;
  std::vector<Chore> chores_;

  // The control thread's own.
  std::map<int, ControlPeer> peers_;
  std::set<std::pair<int, int>> inquiries_;  // Who has asked, and after whom.
  std::list<Outgoing> taken_;
  std::vector<pollfd> events_;
  ReadySockets ready_;

  mutable std::mutex mutex_;
  std::list<Outgoing> outgoing_;
  std::set<int> watched_;
  std::map<int, Departure> departures_;
  std::optional<Instant> stop_by_;
  std::optional<int> unmet_sentry_;
  std::condition_variable met_sentry_;

  std::jthread thread_;
};

}  // namespace tutti
