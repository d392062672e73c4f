// One connection of net.h, on UCP endpoints of its own. The caller holds the worker's lock. Functions that give a bool
// give false for AGAIN.
//
// UCP's own completions promise less than net.h does, and two exchanges make up the difference:
// - An eager send that UCP calls complete may sit in UCX's buffer behind a full TCP socket. So only a socket's worth
//   of bytes finishes unseen, and later sends wait for a receipt.
// - A peer can fetch a rendezvous payload after a forced disconnect has handed its buffer back. So a receive finishes
//   only once the sender confirms that it still owned the buffer when the fetch ended.
//
// GPU memory always goes by rendezvous, and there is no flush. UCX's own limits remain:
// - On shared memory, a peer whose queue is full can miss a hang-up. Without cross-memory attach, a forced disconnect
//   within a large payload can wait until the peer polls.
// - Endpoints pair in the order of their creation, so two ranks must not set up several connections in different
//   orders. The runtime makes one for each peer.
// - UCX 1.13 can fail an assertion when a TCP peer leaves in mid-handshake. So the endpoints of an abandoned handshake
//   stay until they have failed.
#pragma once

#include <array>
#include <chrono>
#include <optional>

#include "alarm.h"
#include "inbox.h"
#include "worker.h"

namespace tutti::ucx {

constexpr size_t most_requests = 32;
constexpr size_t most_message_bytes = size_t{1} << 30;

// A send, a receive or a control frame. UCP may use it while `is_in_ucp`.
struct Request {
  Connection* connection;
  MessageFrame frame;
  uint64_t eager_bytes_so_far;  // Of the connection, up to and with this send.
  bool is_used;
  bool is_send;
  bool is_in_ucp;
  bool has_failed;
  bool needs_confirmation;
};

class Connection {
 public:
  Connection(Worker& worker, std::string peer_name);
  Connection(const Connection&) = delete;
  ~Connection();

  Worker& worker() const { return worker_; }
  size_t write_handle(void* handle) const;
  bool join(const void* peer_handle, size_t handle_bytes);
  bool is_half_joined() const { return stage_ == Stage::joining && !is_lost(); }
  // Once it gives true, the connection may be destroyed.
  bool close(bool drain);

  bool send(const void* header, const void* data, size_t bytes, tutti_net_memory_t* memory, Request*& out);
  bool probe(tutti_net_message_t& out);
  bool receive(void* data, tutti_net_memory_t* memory, Request*& out);
  void release();
  bool test(Request* request);
  bool arm(int& fd, short& events);

  // From the worker. Gives whether the payload is kept.
  bool take(const MessageFrame& frame, const Payload& payload) noexcept;

 private:
  using Clock = std::chrono::steady_clock;
  enum class Stage { listening, joining, open, draining, closing };

  struct Lane {
    ucp_ep_h endpoint = nullptr;
    Request hello{}, farewell{};
  };

  void create_endpoints(const void* peer_handle, size_t handle_bytes);
  bool drained();
  void begin_closing();
  void drop_input();

  void advance();
  void finish_sends();
  void note_receipt(uint32_t arrived);
  bool file(const MessageFrame& frame, const Payload& payload);
  const Arrival* deliverable();
  const Arrival& probed();
  bool is_lost() const { return loss_ != UCS_OK; }
  bool report_loss_once_consumed();

  ucp_request_param_t parameters(Request& request, const tutti_net_memory_t* memory) const;
  void send_control(const Lane& lane, Request& request, Kind kind, uint32_t number);
  void track(Request& request, ucs_status_ptr_t started);
  void note_result(ucs_status_t status);
  static void on_completion(void* ucp_request, ucs_status_t status, void* request) noexcept;

  Worker& worker_;
  std::string peer_name_;
  // UCX does not tell a peer that an endpoint was closed, and a goodbye can be stuck behind payloads. So the side lane
  // carries nothing but the hang-up.
  Lane main_, side_;
  uint32_t peer_id_ = 0;
  Stage stage_ = Stage::listening;
  ucs_status_t loss_ = UCS_OK;  // Why the peer is out of reach: the first cause.
  unsigned hellos_ = 0;
  bool has_news_ = false;  // Since the last arm.
  unsigned requests_in_ucp_ = 0;

  // Sends finish in order, and each has the slot of its number.
  std::array<Request, most_requests> sends_{};
  uint32_t started_sends_ = 0, finished_sends_ = 0, receipted_sends_ = 0;
  uint64_t eager_bytes_ = 0, receipted_eager_bytes_ = 0;

  Inbox inbox_;
  unsigned char shown_header_[TUTTI_NET_HEADER_BYTES] = {};
  std::array<Request, most_requests> receives_{};
  uint32_t receipt_due_ = 0, receipt_given_ = 0;  // Counts of arrivals.
  std::optional<uint32_t> goodbye_number_;        // The peer's.

  Request receipt_{};
  Clock::time_point drain_deadline_;
  std::optional<Alarm> alarm_;
  uint32_t id_;  // Last, so that the worker never knows a connection whose construction fails.
};

}  // namespace tutti::ucx
