#include "bootstrap/seat.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>

#include "peers/sockets.h"
#include "support/secret.h"

namespace tutti {
namespace {

// 0 where no process of this user and PID namespace does.
pid_t process_listening_on(const std::string& name) {
  const Descriptor socket = dial_name(name);
  if (!socket) return 0;
  const ucred listener = peer_of(socket);
  return listener.uid == geteuid() ? listener.pid : 0;
}

}  // namespace

std::string Seat::socket_name(pid_t holder) const {
  return fmt::format("tutti-seat-{}-{}-{:016x}", geteuid(), holder, digest(variables_));
}

bool Seat::is_taken(std::span<const pid_t> ancestors) const {
  if (variables_.empty()) return false;
  const auto holds_it = [&](pid_t pid) {
    if (pid <= 0) return false;
    errno = 0;
    // The holder accepts nothing, so after thousands of children its queue is full.
    return process_listening_on(socket_name(pid)) == pid || errno == EAGAIN;
  };
  // Launchers make each rank the leader of a process group, in which a child stays when it has lost its parent.
  // A process that has joined is a rank, even where its parent has become one too.
  if (!holds_it(getpid()) && (std::ranges::any_of(ancestors, holds_it) || holds_it(getpgrp()))) return true;
  const pid_t holder = is_unique_ ? process_listening_on(socket_name(0)) : 0;
  return holder != 0 && holder != getpid();
}

void Seat::take() noexcept {
  if (variables_.empty()) return;
  try {
    if (is_unique_) unique_socket_ = listen_on_name(socket_name(0));
    // The name is in use from the second init on.
    if (const Descriptor socket = listen_on_name(socket_name(getpid()))) {
      const int lasting = fcntl(socket.get(), F_DUPFD_CLOEXEC, socket.get());
      if (lasting >= 0) hide_from_children(lasting);
    }
  } catch (const std::exception&) {
    // The other ranks have ended init, so this one must too.
  }
}

}  // namespace tutti
