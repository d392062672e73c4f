// One connected TCP socket, with the stripes that wait to be written to it and read from it, each in order.
// A direction that fails stays failed and leaves the other alone: what a lost peer delivered can still be read.
#pragma once

#include <span>

#include "support.h"
#include "wire.h"

namespace tutti::tcp {

constexpr size_t most_requests = 64;

struct Request {
  Frame frame;              // Of a send.
  size_t open_stripes = 0;  // Those that a stream has yet to move in full.
  bool is_send = false;
  bool finished = false;
  Request* next_free = nullptr;
};

class Stream {
 public:
  explicit Stream(Descriptor socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }
  bool wants_to_write() const { return !outgoing_.empty() && !write_failed_; }
  bool wants_to_read() const { return !incoming_.empty() && !read_ended_; }
  bool write_failed() const { return write_failed_; }
  bool read_ended() const { return read_ended_; }
  bool cut_short() const { return !incoming_.empty() && read_ended_; }
  // The errno that ended a direction first; 0 for an orderly close.
  int error() const { return error_; }

  // These bypass the queues, which must be empty. They make one system call and give the bytes moved.
  size_t write_now(const Frame& frame, std::span<const std::byte> payload);
  size_t read_now(std::span<std::byte> into);

  // The last `frame_bytes` of the request's frame go before the payload.
  void queue_write(Request& request, size_t frame_bytes, std::span<const std::byte> payload);
  void queue_read(Request& request, std::span<std::byte> into);
  void write_queued();
  // What follows the last queued stripe goes to `overflow`. Gives the bytes put there.
  size_t read_queued(std::span<std::byte> overflow);

  // Makes poll report input only once the stripe being read has all come, rather than at every packet.
  void set_low_water();

  // Ends the output and drops the input. True once the peer's kernel has all that was written, or never will.
  bool drain();

 private:
  struct Outgoing {
    Request* request;
    size_t frame_bytes;
    std::span<const std::byte> payload;
  };
  struct Incoming {
    Request* request;
    std::span<std::byte> into;
  };

  size_t written(ssize_t result);
  size_t received(ssize_t result);

  Descriptor socket_;
  bool write_failed_ = false;
  bool read_ended_ = false;
  bool shut_down_ = false;
  int error_ = 0;
  int low_water_bytes_ = 1;
  Ring<Outgoing, most_requests> outgoing_;
  Ring<Incoming, most_requests> incoming_;
};

}  // namespace tutti::tcp
