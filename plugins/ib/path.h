// Everything that joins two ranks, from listen on: the mailbox and the rails. Lanes are numbered across the rails,
// so that neighbouring numbers are on different ports. Calls never overlap.
//
// A connection locks 321 KiB, which counts against `ulimit -l` once for each port. It takes a descriptor for each port,
// and one more once it has slept. It is made on a short-lived thread, which tries 35 times to resolve the peer's
// address. The other side waits up to 38.5 s for that before it sends.
#pragma once

#include <chrono>
#include <future>

#include "failover.h"

namespace tutti::ib {

// What all connections of a rank share.
struct Endpoint {
  explicit Endpoint(const tutti_net_host_t& given) : host(given), settings(host), ports(open_ports(host, settings)) {}

  tutti_net_host_t host;
  Settings settings;
  Ports ports;
  History history;
};

class Path {
 public:
  Path(Endpoint& endpoint, const tutti_net_route_t& route, bool is_for_gpu);
  Path(const Path&) = delete;
  ~Path();

  const Handle& handle() const { return handle_; }
  // Repeated until it gives true. Everything below needs that.
  bool join(const void* peer_handle, size_t handle_bytes);
  // Repeated until it gives true, after which destruction does not block.
  bool stop_joining();
  bool is_joined() const { return is_joined_; }
  std::string describe() const;
  bool review() { return failover_.review(rails_, peer_can_move_); }

  Mailbox& mailbox() { return *mailbox_; }
  const std::vector<std::unique_ptr<Rail>>& rails() { return rails_; }
  size_t lane_count() const { return lane_count_; }
  size_t rail_of(size_t lane) const { return lane % rails_.size(); }
  Lane& lane(size_t lane) { return rails_[rail_of(lane)]->lane(lane / rails_.size()); }

  bool can_notify() { return rails_.front()->lane(0).has_room(); }
  // Copies bytes of this side's mailbox to an offset in the peer's, and then delivers the notice, if any.
  void notify(std::optional<Notice> notice, const void* data = nullptr, size_t bytes = 0, size_t offset = 0,
              uint16_t ticket = WorkId::no_ticket);

  // Gives a descriptor that the next completion or port event makes readable.
  int arm();

 private:
  struct Unmap {
    void operator()(Mailbox* mailbox) const;
  };

  void offer(Port& port, Standing standing);
  void offer_other_rails(std::span<Port* const> others, Standing standing);
  void start_connecting(const Handle& peer);
  bool await_greeting();
  void retry_timeouts(Rail& rail, bool is_on_trial, const std::function<void()>& call) const;

  const Settings& settings_;
  bool connects_;
  Failover failover_;
  bool peer_can_move_ = false;
  bool is_joined_ = false;
  Handle handle_{};
  uint64_t peer_mailbox_ = 0;
  size_t lane_count_ = 0;
  std::chrono::steady_clock::time_point greeted_at_;
  plugin::Descriptor epoll_;
  std::unique_ptr<Mailbox, Unmap> mailbox_;
  std::vector<std::unique_ptr<Rail>> rails_;
  std::atomic<bool> is_stopping_ = false;  // Relaxed: it publishes nothing else.
  std::future<void> connecting_;           // Its thread has the rails until it ends.
};

}  // namespace tutti::ib
