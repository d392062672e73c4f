// One socket of the control plane: first the handshake, then framed messages, encrypted if the handshake says so.
// Nothing blocks, and only the control thread calls. Where the socket closes or misbehaves, the calls throw a phrase
// that says how. After std::bad_alloc nothing is lost, and the call can be made again.
#pragma once

#include <poll.h>

#include <deque>
#include <optional>
#include <string>

#include "peers/encrypted_stream.h"
#include "peers/handshake.h"
#include "peers/message.h"

namespace tutti {

// TUTTI_ERROR_PEER where the other host says that nothing is there, TUTTI_ERROR_TIMEOUT where the way to it is out,
// which may pass, TUTTI_ERROR_SYSTEM where this process has no descriptor left, and TUTTI_ERROR_NETWORK otherwise.
Error socket_error(int number);

class Connection {
 public:
  // `greeting` goes out first.
  Connection(Descriptor socket, const Handshake& handshake, std::string greeting);

  const Descriptor& socket() const { return socket_; }
  int peer_rank() const { return handshake_.peer_rank(); }
  bool is_proven() const { return handshake_.wanted_bytes() == 0; }
  bool was_dialled() const { return handshake_.is_dialer(); }
  bool was_closed_in_order() const { return was_closed_in_order_; }
  bool has_output() const { return !output_.empty(); }
  // Too many descriptors are in flight, and poll would not tell when that ends.
  bool is_throttled() const { return throttled_; }
  pollfd awaited_events() const {
    return {socket_.get(), static_cast<short>(has_output() && !throttled_ ? POLLIN | POLLOUT : POLLIN), 0};
  }

  // Reads no further than the handshake's end. Its last answer is only queued, so the caller can still drop it.
  void shake_hands();
  void queue(Message&& message);
  // For a body that goes to many, and is not copied.
  void queue_shared(Topic topic, std::shared_ptr<const std::string> body);
  void flush();
  // The next whole message, if it has arrived.
  std::optional<Message> receive();

 private:
  struct Output {
    std::string bytes;
    Descriptor attachment;
    std::shared_ptr<void> receipt;
    std::shared_ptr<const std::string> shared_bytes;  // In place of `bytes`.
    size_t sent = 0;
    bool is_of_handshake = false;
  };

  // As send and recv.
  ssize_t write(const Output& output, std::string_view bytes);
  ssize_t read(std::span<char> room);
  // Reads until the input holds that many bytes; false where they have not all arrived.
  bool fill_input(size_t bytes);

  Descriptor socket_;
  Handshake handshake_;
  std::unique_ptr<EncryptedStream> encrypted_;
  std::deque<Output> output_;
  std::string input_;
  Descriptor attachment_;
  bool throttled_ = false;
  bool was_reset_ = false;
  bool was_closed_in_order_ = false;
};

}  // namespace tutti
