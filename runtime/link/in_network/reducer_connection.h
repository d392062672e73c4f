// A leader's connection to one reducer, which carries its shard of every message. Only the constructor blocks, for the
// name service. Every failure throws a sentence that names the reducer.
#pragma once

#include <poll.h>
#include <sys/uio.h>

#include <span>
#include <string>
#include <vector>

#include "link/in_network/reducer_wire.h"
#include "peers/dialer.h"
#include "peers/encrypted_stream.h"

namespace tutti::reducer {

class Connection {
 public:
  struct Limits {
    size_t credit_bytes;  // Sent, and not yet answered.
    size_t burst_bytes;   // Sent at once.
    Duration silence;
  };

  // The user's key stands in where `secret` is empty or is refused.
  Connection(const Endpoint& endpoint, const std::string& secret, bool encrypts, const Limits& limits);

  // Repeated until it returns true.
  bool join(const Seat& seat, const Secret& rail_key);

  void begin_send(const ShardHeader& header, const std::byte* shard);
  void begin_receive(std::span<std::byte> shard) { unreceived_ = shard; }
  // These return how many bytes of the shard they moved.
  size_t send();
  size_t receive();

  pollfd awaited_events() const;
  void throw_if_closed() const;

 private:
  enum class Stage : uint8_t { dialing, greeting, joining, joined };

  void advance_joining(const Seat& seat, const Secret& rail_key);
  void start_with_user_key();
  void dial();
  void answer_greeting(const Seat& seat, const Secret& rail_key);
  bool may_send() const;
  bool has_encrypted_output() const { return encrypted_ && encrypted_->has_output(); }
  bool reach_result();
  void take_note(std::string_view body);

  // These return how many bytes they moved.
  size_t write(std::span<const std::byte> payload);
  size_t read(std::span<iovec> parts);
  bool fill_inbox(size_t bytes);
  void check_silence();
  [[noreturn]] void lose(const std::string& reason) const;
  [[noreturn]] void reject_answer() const;

  std::string name_;
  Secret key_;
  bool encrypts_;
  bool has_tried_user_key_ = false;
  Limits limits_;
  std::vector<IpAddress> addresses_;
  std::unique_ptr<Dialer> dialer_;  // Only while it dials.
  Descriptor socket_;
  std::unique_ptr<EncryptedStream> encrypted_;
  Stage stage_ = Stage::dialing;
  Challenge challenge_;
  Stopwatch silence_;

  std::string outbox_;  // What goes before `unsent_`.
  std::span<const std::byte> unsent_;
  size_t unanswered_bytes_ = 0;

  FrameHeader frame_;
  size_t frame_header_bytes_ = 0;  // How much of `frame_` has come.
  size_t slice_rest_bytes_ = 0;    // Of the result that is arriving.
  std::string inbox_;              // The greeting, or a note's body.
  std::span<std::byte> unreceived_;
};

}  // namespace tutti::reducer
