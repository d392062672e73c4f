#include "peers/connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "peers/sockets.h"
#include "support/wire.h"

namespace tutti {
namespace {

struct Frame {
  uint32_t body_bytes;
  Topic topic;
  uint16_t check;  // A length that has grown on its way would stall the connection.
};

Frame frame_of(size_t body_bytes, Topic topic) {
  const auto bytes = static_cast<uint32_t>(body_bytes);
  return {bytes, topic, static_cast<uint16_t>(~(bytes ^ bytes >> 16 ^ static_cast<uint32_t>(topic)))};
}

// Room for the members of a group of millions.
constexpr uint32_t most_body_bytes = 64 << 20;

}  // namespace

Error socket_error(int number) {
  if (number == EMFILE || number == ENFILE) return {TUTTI_ERROR_SYSTEM, describe_errno(number)};
  if (number == EBADMSG) return {TUTTI_ERROR_NETWORK, "its bytes were changed on their way"};
  const bool is_closed = number == ECONNREFUSED || number == ECONNRESET || number == EPIPE;
  const bool is_out = number == EHOSTUNREACH || number == ENETUNREACH || number == ENETDOWN || number == ETIMEDOUT;
  return {is_closed ? TUTTI_ERROR_PEER : is_out ? TUTTI_ERROR_TIMEOUT : TUTTI_ERROR_NETWORK, describe_errno(number)};
}

Connection::Connection(Descriptor socket, const Handshake& handshake, std::string greeting)
    : socket_(std::move(socket)), handshake_(handshake) {
  if (!greeting.empty()) output_.push_back({.bytes = std::move(greeting), .is_of_handshake = true});
}

void Connection::shake_hands() {
  while (!is_proven()) {
    flush();
    if (!fill_input(handshake_.wanted_bytes())) return;
    Handshake next = handshake_;
    std::string answer = next.advance(input_);
    if (next.wanted_bytes() == 0 && next.encrypts()) encrypted_ = std::make_unique<EncryptedStream>(next.cipher());
    if (!answer.empty()) output_.push_back({.bytes = std::move(answer), .is_of_handshake = true});
    handshake_ = next;
    input_.clear();
  }
}

void Connection::queue(Message&& message) {
  output_.push_back({Writer().put(frame_of(message.body.size(), message.topic)).bytes() + message.body});
  output_.back().attachment = std::move(message.attachment);
  output_.back().receipt = std::move(message.receipt);
}

void Connection::queue_shared(Topic topic, std::shared_ptr<const std::string> body) {
  output_.push_back({Writer().put(frame_of(body->size(), topic)).bytes()});
  try {
    output_.push_back({.shared_bytes = std::move(body)});
  } catch (const std::bad_alloc&) {
    output_.pop_back();
    throw;
  }
}

void Connection::flush() {
  throttled_ = false;
  while (!output_.empty()) {
    Output& next = output_.front();
    const std::string_view bytes = next.shared_bytes ? *next.shared_bytes : next.bytes;
    const ssize_t sent = write(next, bytes.substr(next.sent));
    if (sent < 0) {
      throttled_ = errno == ETOOMANYREFS;
      if (throttled_ || errno == EAGAIN || errno == EINTR) return;
      const int number = errno;
      output_.clear();
      // This has taken a reset from the socket, which from now on reads like one that was closed. EPIPE follows a
      // close.
      was_reset_ |= number != EPIPE;
      // What the peer sent before it closed must still be read, and reading then reports the end.
      if (is_proven()) return;
      throw socket_error(number);
    }
    next.attachment = {};
    next.sent += static_cast<size_t>(sent);
    if (next.sent == bytes.size() && !(encrypted_ && encrypted_->has_output())) output_.pop_front();
  }
}

std::optional<Message> Connection::receive() {
  if (!fill_input(sizeof(Frame))) return {};
  const auto frame = Reader(input_).get<Frame>();
  if (frame.body_bytes > most_body_bytes || frame.topic >= Topic::count ||
      frame.check != frame_of(frame.body_bytes, frame.topic).check) {
    fail(TUTTI_ERROR_NETWORK, "it sent a garbled message");
  }
  if (!fill_input(sizeof frame + frame.body_bytes)) return {};
  Message message{frame.topic, input_.substr(sizeof frame), std::move(attachment_)};
  input_.clear();
  return message;
}

ssize_t Connection::write(const Output& output, std::string_view bytes) {
  if (!encrypted_ || output.is_of_handshake) return send_with(socket_, bytes, output.attachment.get());
  const iovec part{const_cast<char*>(bytes.data()), bytes.size()};
  return encrypted_->send(socket_.get(), {&part, 1});
}

ssize_t Connection::read(std::span<char> room) {
  if (!encrypted_ || !is_proven()) return receive_with(socket_.get(), room, is_proven() ? &attachment_ : nullptr);
  const iovec part{room.data(), room.size()};
  return encrypted_->receive(socket_.get(), {&part, 1});
}

bool Connection::fill_input(size_t bytes) {
  std::array<char, 4096> buffer;
  while (input_.size() < bytes) {
    const std::span room(buffer.data(), std::min(buffer.size(), bytes - input_.size()));
    input_.reserve(input_.size() + room.size());
    const ssize_t received = read(room);
    if (received < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    was_reset_ |= received < 0;
    if (received < 0) throw socket_error(errno);
    was_closed_in_order_ = received == 0 && !was_reset_;
    if (received == 0) fail(TUTTI_ERROR_PEER, "the connection closed");
    input_.append(buffer.data(), static_cast<size_t>(received));
  }
  return true;
}

}  // namespace tutti
