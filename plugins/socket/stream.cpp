#include "stream.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

namespace tutti::tcp {
namespace {

// Up to here, joining frame and payload on the stack is cheaper than having the kernel import an iovec.
constexpr size_t joined_bytes = 2048;
constexpr size_t stripes_per_write = 8;
constexpr size_t most_low_water_bytes = 512 << 10;
// Of tcpi_state. The header that names them cannot be included beside the one with the whole of tcp_info.
constexpr uint8_t state_established = 1, state_closed = 7;

iovec as_iovec(const void* data, size_t bytes) { return {const_cast<void*>(data), bytes}; }

ssize_t send_parts(int fd, iovec* parts, size_t count) {
  msghdr message{};
  message.msg_iov = parts;
  message.msg_iovlen = count;
  return sendmsg(fd, &message, MSG_NOSIGNAL);
}

// Takes up to `most` from `bytes`, and gives what it took.
size_t take(size_t& bytes, size_t most) {
  const size_t taken = std::min(bytes, most);
  bytes -= taken;
  return taken;
}

}  // namespace

size_t Stream::written(ssize_t result) {
  if (result >= 0) {
    written_bytes_ += result;
    return static_cast<size_t>(result);
  }
  if (would_block(errno)) return 0;
  write_failed_ = true;
  if (error_ == 0) error_ = errno;
  return 0;
}

size_t Stream::received(ssize_t result) {
  if (result > 0) return static_cast<size_t>(result);
  if (result < 0 && would_block(errno)) return 0;
  read_ended_ = true;
  if (result < 0 && error_ == 0) error_ = errno;
  return 0;
}

OutputState Stream::output_state() const {
  int waiting_bytes = 0;
  tcp_info info{};
  socklen_t size = sizeof info;
  ioctl(fd(), SIOCOUTQ, &waiting_bytes);
  getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size);
  // A peer that does not read leaves nothing in flight, and answers the probes of its window.
  const bool owes_answer = info.tcpi_unacked != 0 || info.tcpi_probes > 1;
  return {.delivered_bytes = written_bytes_ - waiting_bytes,
          .received_bytes = info.tcpi_bytes_received,
          .resent_bytes = uint64_t{info.tcpi_total_retrans} * info.tcpi_snd_mss,
          .segment_bytes = info.tcpi_snd_mss,
          .busy_us = info.tcpi_busy_time,
          .held_back_us = info.tcpi_rwnd_limited,
          .bytes_per_second = info.tcpi_delivery_rate,
          .unanswered_for = owes_answer ? info.tcpi_last_ack_recv * 1ms : 0ms,
          .is_established = info.tcpi_state == state_established,
          .is_closed = info.tcpi_state == state_closed};
}

size_t Stream::write_now(const Frame& frame, std::span<const std::byte> payload) {
  if (payload.size() <= joined_bytes) {
    std::byte joined[sizeof frame + joined_bytes];
    std::memcpy(joined, &frame, sizeof frame);
    std::copy(payload.begin(), payload.end(), joined + sizeof frame);
    return written(send(fd(), joined, sizeof frame + payload.size(), MSG_NOSIGNAL));
  }
  iovec parts[] = {as_iovec(&frame, sizeof frame), as_iovec(payload.data(), payload.size())};
  return written(send_parts(fd(), parts, 2));
}

size_t Stream::read_now(std::span<std::byte> into) {
  return read_ended_ ? 0 : received(recv(fd(), into.data(), into.size(), 0));
}

void Stream::queue_write(Request& request, std::span<const std::byte> preamble, std::span<const std::byte> payload) {
  outgoing_.push({&request, preamble, payload});
  queued_bytes_ += std::ssize(preamble) + std::ssize(payload);
  ++request.open_stripes;
}

void Stream::queue_read(Request& request, std::span<std::byte> into) {
  incoming_.push({&request, into});
  ++request.open_stripes;
}

void Stream::write_queued() {
  if (!wants_to_write()) return;
  iovec parts[2 * stripes_per_write];
  size_t count = 0;
  for (size_t i = 0; i < std::min(outgoing_.size(), stripes_per_write); ++i) {
    const Outgoing& stripe = outgoing_[i];
    if (!stripe.preamble.empty()) parts[count++] = as_iovec(stripe.preamble.data(), stripe.preamble.size());
    if (!stripe.payload.empty()) parts[count++] = as_iovec(stripe.payload.data(), stripe.payload.size());
  }
  size_t bytes = written(send_parts(fd(), parts, count));
  queued_bytes_ -= static_cast<int64_t>(bytes);
  while (bytes != 0) {
    Outgoing& stripe = outgoing_.front();
    stripe.preamble = stripe.preamble.subspan(take(bytes, stripe.preamble.size()));
    stripe.payload = stripe.payload.subspan(take(bytes, stripe.payload.size()));
    if (!stripe.preamble.empty() || !stripe.payload.empty()) break;
    --stripe.request->open_stripes;
    outgoing_.pop();
  }
}

size_t Stream::read_queued(std::span<std::byte> overflow) {
  if (!wants_to_read()) return 0;
  Incoming& stripe = incoming_.front();
  iovec parts[] = {{stripe.into.data(), stripe.into.size()}, {overflow.data(), overflow.size()}};
  msghdr message{};
  message.msg_iov = parts;
  message.msg_iovlen = incoming_.size() == 1 ? 2 : 1;
  size_t bytes = received(recvmsg(fd(), &message, 0));
  stripe.into = stripe.into.subspan(take(bytes, stripe.into.size()));
  if (stripe.into.empty()) {
    --stripe.request->open_stripes;
    incoming_.pop();
  }
  return bytes;
}

// The kernel also reports input when its buffer is full, or the connection ends.
void Stream::set_low_water() {
  const int bytes =
      wants_to_read() ? static_cast<int>(std::min(incoming_.front().into.size(), most_low_water_bytes)) : 1;
  if (bytes != low_water_bytes_ && setsockopt(fd(), SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes) == 0)
    low_water_bytes_ = bytes;
}

// Input that is unread at close, or arrives later, resets the connection, and a reset discards whatever the peer has
// not acknowledged. What it has acknowledged stays readable there.
bool Stream::drain() {
  if (!std::exchange(shut_down_, true)) shutdown(fd(), SHUT_WR);
  std::byte dropped[32 << 10];
  for (int reads = 0; reads < 256 && read_now(dropped) == sizeof dropped;) ++reads;

  // The FIN counts as one byte. The peer delays its acknowledgement, and nothing depends on it.
  int unacknowledged = 0;
  if (ioctl(fd(), SIOCOUTQ, &unacknowledged) != 0 || unacknowledged <= 1) return true;
  tcp_info info{};
  socklen_t size = sizeof info;
  return getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0 || info.tcpi_state == state_closed;
}

}  // namespace tutti::tcp
