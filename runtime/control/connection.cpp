#include "control/connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "control/sockets.h"
#include "support/wire.h"

namespace tutti {
namespace {

struct Frame {
  uint32_t body_bytes;
  uint32_t topic;
};

// Room for the members of a group of millions.
constexpr uint32_t most_body_bytes = 64 << 20;

}  // namespace

Error socket_error(int number) {
  const bool is_closed = number == ECONNREFUSED || number == ECONNRESET || number == EPIPE;
  const bool is_out = number == EHOSTUNREACH || number == ENETUNREACH || number == ENETDOWN || number == ETIMEDOUT;
  return {is_closed ? TUTTI_ERROR_PEER : is_out ? TUTTI_ERROR_TIMEOUT : TUTTI_ERROR_NETWORK, describe_errno(number)};
}

Connection::Connection(Descriptor socket, const Handshake& handshake, std::string greeting)
    : socket_(std::move(socket)), handshake_(handshake) {
  if (!greeting.empty()) output_.push_back({std::move(greeting)});
}

void Connection::shake_hands() {
  while (!is_proven()) {
    flush();
    if (!fill_input(handshake_.wanted_bytes())) return;
    std::string answer = handshake_.advance(input_);
    input_.clear();
    if (!answer.empty()) output_.push_back({std::move(answer)});
  }
}

void Connection::queue(Message message) {
  const Frame frame{static_cast<uint32_t>(message.body.size()), static_cast<uint32_t>(message.topic)};
  output_.push_back(
      {Writer().put(frame).bytes() + message.body, std::move(message.attachment), std::move(message.receipt)});
}

void Connection::flush() {
  throttled_ = false;
  while (!output_.empty()) {
    Output& next = output_.front();
    const ssize_t sent = send_with(socket_, std::string_view(next.bytes).substr(next.sent), next.attachment.get());
    if (sent < 0) {
      throttled_ = errno == ETOOMANYREFS;
      if (throttled_ || errno == EAGAIN || errno == EINTR) return;
      const int number = errno;
      output_.clear();
      // What the peer sent before it closed must still be read, and reading then reports the end.
      if (is_proven()) return;
      throw socket_error(number);
    }
    has_sent_ = true;
    next.attachment = {};
    next.sent += static_cast<size_t>(sent);
    if (next.sent == next.bytes.size()) output_.pop_front();
  }
}

std::optional<Message> Connection::receive() {
  if (!fill_input(sizeof(Frame))) return {};
  const auto frame = Reader(input_).get<Frame>();
  if (frame.body_bytes > most_body_bytes || frame.topic >= static_cast<uint32_t>(Topic::count)) {
    fail(TUTTI_ERROR_NETWORK, "it sent a garbled message");
  }
  if (!fill_input(sizeof frame + frame.body_bytes)) return {};
  Message message{static_cast<Topic>(frame.topic), input_.substr(sizeof frame), std::move(attachment_)};
  input_.clear();
  return message;
}

bool Connection::fill_input(size_t bytes) {
  std::array<char, 4096> buffer;
  while (input_.size() < bytes) {
    iovec part{buffer.data(), std::min(buffer.size(), bytes - input_.size())};
    alignas(cmsghdr) char space[CMSG_SPACE(sizeof(int))];
    msghdr header{.msg_iov = &part, .msg_iovlen = 1};
    // Without room for descriptors the kernel closes those that a stranger sends.
    if (is_proven()) {
      header.msg_control = space;
      header.msg_controllen = sizeof space;
    }
    const ssize_t received = recvmsg(socket_.get(), &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (received < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (received < 0) throw socket_error(errno);
    if (received == 0) fail(TUTTI_ERROR_PEER, "the connection closed");
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&header); rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
      attachment_ = Descriptor(fd);
    }
    input_.append(buffer.data(), static_cast<size_t>(received));
  }
  return true;
}

}  // namespace tutti
