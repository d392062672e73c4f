// Ordered messages over the streams to one peer: the data calls of net.h, with the same contract. Where net.h says
// AGAIN, these give false. Nothing allocates once as many requests as are ever in flight have been made.
//
// The loss of the peer is reported only once its messages are consumed and the finished requests are tested, because
// nothing but disconnect may follow.
//
// The calling thread serves all streams. A connection takes about 26 KiB with one stream and 4 KiB for each further
// one, besides the kernel's buffers. On loopback it uses Reno, which does not pace, and elsewhere the system's choice.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "balancer.h"
#include "inbox.h"
#include "stream.h"

namespace tutti::tcp {

class Channel {
 public:
  Channel(std::vector<Descriptor> sockets, size_t rails, std::string peer);

  std::span<const Stream> streams() const { return streams_; }

  bool send(const void* header, const void* data, size_t bytes, tutti_net_memory_t* memory, Request*& request);
  bool probe(tutti_net_message_t& message);
  bool receive(void* data, tutti_net_memory_t* memory, Request*& request);
  void release();
  bool test(Request* request);
  bool arm(int& fd, short& events);
  bool drain();

 private:
  Request& new_request(bool is_send);
  void free_request(Request& request);
  // Hands the request to the caller, or frees it and gives null where it is finished already.
  Request* unless_finished(Request& request);

  bool is_striped(size_t payload_bytes) const { return payload_bytes >= min_striped_bytes && streams_.size() > 1; }
  size_t preamble_bytes(size_t payload_bytes) const {
    return is_striped(payload_bytes) ? sizeof(Preamble) : sizeof(Frame);
  }
  void queue_stripes(Request& request, std::span<const std::byte> payload);
  // Of the message that probe has shown.
  Stripes shown_stripes(size_t payload_bytes) const;
  void consume(size_t bytes);

  void advance_sends();
  void advance_receives();
  // The payload size of the oldest message, once probe can show it.
  std::optional<size_t> next_message() const;
  size_t shown_message() const;
  // As next_message, but reads from the network if need be.
  std::optional<size_t> fetch_message();

  bool sending_failed() const;
  bool receiving_failed() const;
  bool input_exhausted();
  [[noreturn]] void report_loss() const;
  void watch(size_t stream, uint32_t events);

  std::vector<Stream> streams_;
  std::optional<Balancer> balancer_;  // Streams on one rail share evenly.
  Inbox inbox_;
  // Both finish in order, so a finished send never waits behind one that a disconnect abandons.
  Ring<Request*, most_requests> unfinished_sends_;
  Ring<Request*, most_requests> unfinished_receives_;
  size_t untested_sends_ = 0;  // Finished, and still held by the caller.
  size_t untested_receives_ = 0;
  std::deque<Request> requests_;
  Request* free_requests_ = nullptr;
  Descriptor epoll_;  // Joins several streams into the one descriptor that arm gives.
  std::array<uint32_t, max_streams> watched_events_{};
  std::string peer_;
};

}  // namespace tutti::tcp
