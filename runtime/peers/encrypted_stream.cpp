#include "peers/encrypted_stream.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

namespace tutti {

ssize_t EncryptedStream::send(int socket, std::span<const iovec> parts) {
  ssize_t taken = 0;
  bool has_room = flush(socket);
  for (const iovec& part : parts) {
    for (size_t offset = 0; has_room && offset < part.iov_len; has_room = flush(socket)) {
      const auto bytes = static_cast<Length>(std::min(part.iov_len - offset, most_record_bytes));
      cipher_.encrypt(&bytes, sizeof bytes, output_.data());
      cipher_.encrypt(static_cast<const std::byte*>(part.iov_base) + offset, bytes, output_.data() + heading_bytes);
      unsent_ = {output_.data(), heading_bytes + bytes + Cipher::overhead_bytes};
      offset += bytes;
      taken += bytes;
    }
  }
  return has_room || (errno == EAGAIN && taken != 0) ? taken : -1;
}

bool EncryptedStream::flush(int socket) {
  while (!unsent_.empty()) {
    const ssize_t sent = ::send(socket, unsent_.data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) return false;
    unsent_ = unsent_.subspan(static_cast<size_t>(sent));
  }
  return true;
}

ssize_t EncryptedStream::receive(int socket, std::span<const iovec> parts) {
  ssize_t given = 0;
  for (const iovec& part : parts) {
    for (size_t offset = 0; offset < part.iov_len;) {
      if (unread_.empty() && !read_record(socket)) return errno == 0 || (given != 0 && errno != EBADMSG) ? given : -1;
      const size_t bytes = std::min(part.iov_len - offset, unread_.size());
      std::memcpy(static_cast<std::byte*>(part.iov_base) + offset, unread_.data(), bytes);
      unread_ = unread_.subspan(bytes);
      offset += bytes;
      given += static_cast<ssize_t>(bytes);
    }
  }
  return given;
}

bool EncryptedStream::read_record(int socket) {
  if (incoming_bytes_ == 0) {
    if (!fill_input(socket, heading_bytes)) return false;
    if (!cipher_.decrypt(input_.data(), sizeof incoming_bytes_, &incoming_bytes_) || incoming_bytes_ == 0 ||
        incoming_bytes_ > most_record_bytes) {
      return note_damage();
    }
  }
  if (!fill_input(socket, incoming_bytes_ + Cipher::overhead_bytes)) return false;
  if (!cipher_.decrypt(input_.data(), incoming_bytes_, plain_.data())) return note_damage();
  unread_ = {plain_.data(), std::exchange(incoming_bytes_, 0)};
  return true;
}

bool EncryptedStream::fill_input(int socket, size_t bytes) {
  while (read_problem_ == 0 && input_bytes_ < bytes) {
    const ssize_t received = recv(socket, input_.data() + input_bytes_, bytes - input_bytes_, MSG_DONTWAIT);
    if (received == 0) errno = 0;
    if (received < 0 && errno != EAGAIN) read_problem_ = errno;
    if (received <= 0) return false;
    input_bytes_ += static_cast<size_t>(received);
  }
  errno = read_problem_;
  input_bytes_ = 0;
  return read_problem_ == 0;
}

bool EncryptedStream::note_damage() {
  errno = read_problem_ = EBADMSG;
  return false;
}

}  // namespace tutti
