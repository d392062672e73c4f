// A reducer's end of a connection. It is watched edge-triggered, so it remembers whether a call is worth making.
// A broken connection just moves nothing, until the server hears of it from epoll.
#pragma once

#include <sys/socket.h>

#include <memory>
#include <span>
#include <string>

#include "peers/encrypted_stream.h"
#include "support/descriptor.h"

namespace tutti::reducer {

struct Peer {
  Descriptor socket;
  std::unique_ptr<EncryptedStream> encrypted;
  bool is_damaged = false;  // What it sent did not decrypt.
  bool may_read = true;
  bool may_write = true;
  std::string notes;  // Frames for this peer alone, to be sent between results.

  // These return how many bytes they moved.
  size_t read(void* to, size_t bytes) {
    if (!may_read || bytes == 0) return 0;
    const iovec part{to, bytes};
    const ssize_t result = encrypted ? encrypted->receive(socket.get(), {&part, 1}) : recv(socket.get(), to, bytes, 0);
    is_damaged |= result < 0 && errno == EBADMSG;
    return count(result, bytes, may_read);
  }

  size_t write(std::span<iovec> parts) {
    size_t bytes = 0;
    for (const iovec& part : parts) bytes += part.iov_len;
    // Even without bytes, since it may have some of its own left.
    if (may_write && encrypted) return count(encrypted->send(socket.get(), parts), bytes, may_write);
    if (!may_write || bytes == 0) return 0;
    const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    return count(sendmsg(socket.get(), &message, MSG_NOSIGNAL), bytes, may_write);
  }

  void write_notes() {
    iovec part{notes.data(), notes.size()};
    notes.erase(0, write({&part, 1}));
  }

 private:
  static size_t count(ssize_t result, size_t wanted, bool& may_go_on) {
    may_go_on = result == static_cast<ssize_t>(wanted);
    return result < 0 ? 0 : static_cast<size_t>(result);
  }
};

}  // namespace tutti::reducer
