// The bytes of a TCP socket, encrypted in records: each is its length and then its bytes, as two messages of the
// cipher. Nothing blocks or allocates, and one thread at a time calls.
//
// The control plane, trackers and reducers all use it, where the dialer asks for that under the handshake's proof.
#pragma once

#include <sys/uio.h>

#include <array>
#include <span>

#include "support/cipher.h"

namespace tutti {

class EncryptedStream {
 public:
  explicit EncryptedStream(const Cipher& cipher) : cipher_(cipher) {}

  // As sendmsg, except that the last of the bytes that it took may still wait here. The caller then calls again once
  // the socket has room, if need be with nothing.
  ssize_t send(int socket, std::span<const iovec> parts);
  bool has_output() const { return !unsent_.empty(); }

  // As recvmsg. It fails with EBADMSG, for good, once bytes were changed. Poll does not tell of the rest of a record
  // that was read in part; a record ends, at the latest, where a part that was sent did.
  ssize_t receive(int socket, std::span<const iovec> parts);

 private:
  using Length = uint32_t;
  static constexpr size_t most_record_bytes = 16 << 10;
  static constexpr size_t heading_bytes = sizeof(Length) + Cipher::overhead_bytes;

  // These return false with errno set. For the end of the stream that is 0.
  bool flush(int socket);
  bool fill_input(int socket, size_t bytes);
  bool read_record(int socket);
  bool note_damage();

  Cipher cipher_;
  std::span<const std::byte> unsent_;  // Within `output_`.
  std::span<const std::byte> unread_;  // Within `plain_`.
  Length incoming_bytes_ = 0;          // 0 until the next record's heading has come.
  size_t input_bytes_ = 0;
  int read_problem_ = 0;  // The kernel tells of a reset only once.
  // Not zeroed, so that short messages touch few pages.
  std::array<std::byte, heading_bytes + most_record_bytes + Cipher::overhead_bytes> output_;
  std::array<std::byte, most_record_bytes + Cipher::overhead_bytes> input_;
  std::array<std::byte, most_record_bytes> plain_;
};

}  // namespace tutti
