// The messages of one connection: the protocol of wire.h over a Path. Functions are those of net.h, with false for
// AGAIN. Calls never overlap. Destruction stops all DMA before it lets go of any buffer.
#pragma once

#include "memory.h"
#include "path.h"

namespace tutti::ib {

// A long send, a long receive, or work on the loopback.
struct Request {
  bool is_active = false;
  uint32_t parts_left = 0;  // Stripes, or pieces of loopback work.
  Payload payload;
  uint16_t first_lane = 0;
  // Of a send: whether and how far it is posted.
  bool is_granted = false;
  size_t posted_bytes = 0;
  // Of a receive: the peer's send index, as a bit.
  uint16_t sender_bit = 0;
  bool reads_inbox = false;

  bool is_finished() const { return is_active && parts_left == 0; }
};

class Channel {
 public:
  Channel(Endpoint& endpoint, const tutti_net_route_t& route, bool is_for_gpu) : path_(endpoint, route, is_for_gpu) {}

  Path& path() { return path_; }

  bool send(const void* header, const void* data, size_t bytes, const Memory* memory, Request*& request);
  bool probe(tutti_net_message_t& message);
  bool receive(void* data, const Memory* memory, Request*& request);
  void release();
  bool flush(void* data, size_t bytes, const Memory* memory, Request*& request);
  bool test(Request* request);
  bool arm(int& descriptor, short& events);
  bool review();
  // True once the peer has everything that was sent, or can take no more.
  bool drain();
  int traffic(tutti_net_traffic_t* out, int capacity);

 private:
  // A ticket is an index into requests_, which holds the sends, the receives and the flushes.
  static constexpr uint16_t first_send = 0, first_receive = most_requests, first_flush = 2 * most_requests;
  static constexpr uint16_t goodbye_ticket = 3 * most_requests;

  Request* find_idle(uint16_t first);
  uint16_t ticket_of(const Request& request) const { return &request - requests_.data(); }
  const Record& oldest_record();
  void consume(const Record& record);
  void grant(const Record& offer, Request& request);
  void count_stripes(const Request& receive);

  void advance();
  void poll(Rail& rail);
  void take_notice(Notice notice);
  void take_ticket(uint16_t ticket);
  void post_stripes(Request& send);
  void return_credit();
  void check_health();
  bool is_open() const { return !peer_has_left_ && failure_.empty(); }
  bool has_finished_request() const;
  bool wait_or_throw() const;

  // Slots are counted from the start, and wrap.
  uint32_t next_slot_out_ = 0, credit_ = slot_count;
  uint32_t oldest_slot_in_ = 0, unread_records_ = 0, owed_credit_ = 0;
  uint32_t inbox_readers_ = 0;
  uint16_t next_lane_ = 0;
  uint16_t sends_to_post_ = 0;  // A bit for each granted send with bytes left to post.
  uint32_t polls_ = 0;
  std::chrono::steady_clock::time_point last_ping_ = std::chrono::steady_clock::now();
  bool has_news_ = false;  // Something happened since the last arm.
  bool said_goodbye_ = false, goodbye_arrived_ = false, peer_has_left_ = false;
  std::string failure_;
  std::array<uint64_t, max_rails> sent_bytes_{}, received_bytes_{};  // Records and payloads, by rail.
  std::array<Request, goodbye_ticket> requests_;
  Path path_;  // Last, so that it is destroyed first.
};

}  // namespace tutti::ib
