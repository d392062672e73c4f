// Moves a group's sends and receives of host buffers over its links. One thread at a time may call, and nothing blocks.
// After any exception the group must fail, and only abandon() and recycle() may follow.
//
// A short message goes at once, against credit that its receiver gives back, so unexpected messages take bounded
// memory. Any other is offered, and its data waits for the grant. So whatever is at the head of a link can be taken off
// it. A link is read only while something is expected from it, which spares a message that is just a little early a
// copy.
//
// Short means up to a quarter of a sender's credit, which protocol.cpp shares out among the peers. An offer that waits
// takes about 250 bytes, and stands for a request that is open on its sender. A send to a rank that has destroyed the
// group fails.
#pragma once

#include <deque>
#include <unordered_map>

#include "engine/links.h"
#include "engine/p2p/directory.h"
#include "engine/p2p/matcher.h"
#include "engine/pace.h"
#include "link/shm/link.h"

namespace tutti {

class TransferProtocol {
 public:
  // Requests of the program and unexpected messages, together.
  static constexpr uint32_t most_requests = 1 << 20;

  struct Peer {
    int rank = 0;
    Link* link = nullptr;           // Null for this rank itself.
    shm::ShmLink* cells = nullptr;  // The same, where it is one.
    size_t credit = 0;
    size_t owed_credit = 0;

    RequestList outbox;
    RequestList granted;
    RequestList held;  // Sends with tag 0.
    Transfer out{.done = true};
    Transfer in{.done = true};
    Request* sending = nullptr;  // What those two belong to, if anything.
    Request* receiving = nullptr;

    size_t open_receives = 0;  // That name it and have no message yet.
    size_t open_offers = 0;
    uint64_t sends = 0;
    uint64_t receives = 0;
    uint64_t messages_taken = 0;
    uint64_t grants_taken = 0;
    uint64_t moves = 0;  // Grows with any progress.

    bool is_active = false;
    bool is_a_sender = false;
    bool knows_of_us = false;
    bool has_destroyed_group = false;
    std::optional<Instant> read_until;  // It has said that its sends are stuck.
    uint64_t moves_when_seen = UINT64_MAX;
    uint64_t moves_when_told = UINT64_MAX;
    Instant moved_at{};
    Instant told_at{};

    bool is_sending() const { return sending != nullptr || !outbox.empty(); }
    bool has_data_under_way() const { return is_sending() || !in.done || !granted.empty(); }
  };

  TransferProtocol(GroupState& group, Links& links, MailboxDirectory& directory);

  // The peer and the tag of a receive may be wildcards.
  Request& make(const tutti_transfer_t& transfer, int tag);
  void start(Request& request);
  // In place of start(), for one that takes its place in the order now, and its buffer at release().
  void queue(Request& request);
  void release(Request& request);
  // False unless it is a receive that has no message yet.
  bool cancel(Request& request);
  void recycle(Request& request) noexcept;
  Request* find(uint32_t index) { return index < requests_.size() ? &requests_[index] : nullptr; }

  // Whether anything has moved. It stops early once the goal, if there is one, has ended.
  bool sweep(const Request* goal);
  // A shortcut for a receive whose message is about to come in a cell. It gives up after a microsecond or so.
  void poll_cell(const Request& receive);
  void note(const MailboxDirectory::News& news);
  // Now and then while nothing moves. Tells the peers that do not read that sends are stuck.
  void look_for_stuck_sends();
  void prepare_to_sleep(WakeSources& sources);
  // For a group that is about to go. From here on it reads only what it expects.
  Request* find_halfway_message();
  // For a group that has failed. Frees all buffers.
  void abandon() noexcept;

  Peer& peer_of(int rank) { return last_peer_ != nullptr && last_peer_->rank == rank ? *last_peer_ : find_peer(rank); }
  // Those with which anything is open.
  std::span<Peer* const> active_peers() const { return active_; }
  bool has_data_under_way() const {
    return std::any_of(active_.begin(), active_.end(), [](const Peer* peer) { return peer->has_data_under_way(); });
  }
  // A message whose sender waits for a receive that has not been made.
  const Request* find_unanswered_offer();
  // Of the message that moved last.
  const Signature& subject() const { return *subject_; }

  // Other threads may read it.
  std::atomic<size_t> receives_from_any_rank{0};

 private:
  Peer& find_peer(int rank);
  Request& allocate();
  void activate(Peer& peer);
  bool is_expected(const Peer& peer) const;

  void take_reserved(Request& receive, Request& message);
  void start_send(Request& send, Peer& peer);
  void send_to_self(Request& send, Peer& self);
  bool advance_sends(Peer& peer);
  bool load_next_send(Peer& peer);

  void start_receive(Request& receive);
  void count_receive(const Request& receive, int change);
  bool advance_receives(Peer& peer, const Request* goal, bool reads_anyway = false);
  bool take_cell(Peer& peer, const shm::Cell& cell);
  void accept(Peer& peer, const Signature& signature);
  Request* accept_message(Peer& peer, const Signature& signature, Form form);
  void take_receive(Request& receive, const Peer& peer, const Signature& message);
  void pair(Request& receive, int sender, const Signature& message);
  void grant(Request& receive, Peer& peer);
  void hand_over(Request& message, Request& receive);
  void owe_credit(Peer& peer, size_t bytes);

  GroupState& group_;
  Links& links_;
  MailboxDirectory& directory_;
  size_t full_credit_;

  std::deque<Request> requests_;
  RequestList spare_;
  Matcher matcher_;
  RequestTable offers_;  // This rank's, by their numbers.
  uint64_t receives_from_any_rank_made_ = 0;

  std::unordered_map<int, Peer> peers_;
  Peer* last_peer_ = nullptr;
  std::vector<Peer*> senders_;
  std::vector<Peer*> active_;
  size_t next_active_ = 0;
  const Signature* subject_;
};

}  // namespace tutti
