// One connected TCP socket, with the stripes that wait to be written to it and read from it, each in order.
// A direction that fails stays failed and leaves the other alone: what a lost peer delivered can still be read.
#pragma once

#include <span>

#include "support.h"
#include "wire.h"

namespace tutti::tcp {

constexpr size_t most_requests = 64;

struct Request {
  Preamble preamble;        // Of a send.
  size_t open_stripes = 0;  // Those that a stream has yet to move in full.
  bool is_send = false;
  bool finished = false;
  Request* next_free = nullptr;
};

// What the kernel knows of a stream's output.
struct OutputState {
  int64_t delivered_bytes = 0;  // Acknowledged by the peer's kernel, since the start.
  uint64_t received_bytes = 0;
  uint64_t resent_bytes = 0;
  size_t segment_bytes = 0;
  uint64_t busy_us = 0;            // With bytes to deliver, since the start. It moves in ticks of the kernel's clock.
  uint64_t held_back_us = 0;       // Of those, with the peer's window full.
  uint64_t bytes_per_second = 0;   // During the last round trip.
  Clock::duration unanswered_for;  // Since the peer's kernel last spoke, if it owes an answer.
  bool is_established = false;
  bool is_closed = false;  // Nothing more can pass, as after a reset.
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

  // All that it was ever given to write.
  int64_t taken_bytes() const { return written_bytes_ + queued_bytes_; }
  // It makes two system calls.
  OutputState output_state() const;

  // These bypass the queues, which must be empty. They make one system call and give the bytes moved.
  size_t write_now(const Frame& frame, std::span<const std::byte> payload);
  size_t read_now(std::span<std::byte> into);

  void queue_write(Request& request, std::span<const std::byte> preamble, std::span<const std::byte> payload);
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
    std::span<const std::byte> preamble;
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
  int64_t written_bytes_ = 0;
  int64_t queued_bytes_ = 0;
  Ring<Outgoing, most_requests> outgoing_;
  Ring<Incoming, most_requests> incoming_;
};

}  // namespace tutti::tcp
