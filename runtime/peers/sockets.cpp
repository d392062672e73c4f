#include "peers/sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "support/mapping.h"

namespace tutti {
namespace {

void set_option(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

// A Unix socket just refuses the option.
Descriptor prepared(Descriptor socket) {
  if (socket) hide_from_children(socket.get());
  if (socket) set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

Descriptor open_socket(int family) {
  return prepared(open_descriptor([&] { return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }));
}

socklen_t abstract_address(const std::string& name, sockaddr_storage& storage) {
  const std::string path = '\0' + name.substr(0, sizeof sockaddr_un::sun_path - 1);
  sockaddr_un address{.sun_family = AF_UNIX};
  std::memcpy(address.sun_path, path.data(), path.size());
  std::memcpy(&storage, &address, sizeof address);
  return static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
}

// Closes the socket without losing the reason.
Descriptor give_up(Descriptor& socket) {
  const int number = errno;
  socket = {};
  errno = number;
  return {};
}

Descriptor listen_at(const sockaddr_storage& address, socklen_t length) {
  Descriptor socket = open_socket(address.ss_family);
  if (!socket) return {};
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.ss_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  const bool listens = bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0 &&
                       listen(socket.get(), SOMAXCONN) == 0;
  return listens ? std::move(socket) : give_up(socket);
}

Descriptor dial(const sockaddr_storage& address, socklen_t length, bool avoids_pacing) {
  Descriptor socket = open_socket(address.ss_family);
  if (!socket) return {};
  if (avoids_pacing) avoid_pacing(socket);
  const bool begun =
      connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0 || errno == EINPROGRESS;
  return begun ? std::move(socket) : give_up(socket);
}

}  // namespace

Descriptor listen_on_name(const std::string& name) {
  sockaddr_storage address{};
  const socklen_t length = abstract_address(name, address);
  return listen_at(address, length);
}

Descriptor listen_on_first_free(IpAddress address, Ports ports) {
  for (int port = ports.first;; ++port) {
    address.port = static_cast<uint16_t>(port);
    sockaddr_storage storage{};
    Descriptor socket = listen_at(storage, address.to(storage));
    if (socket || (errno != EADDRINUSE && errno != EACCES) || port >= ports.last) return socket;
  }
}

Descriptor accept_on(const Descriptor& listener) {
  return prepared(
      open_descriptor([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); }));
}

Descriptor dial_name(const std::string& name) {
  sockaddr_storage address{};
  return dial(address, abstract_address(name, address), false);
}

Descriptor dial_name_from(const std::string& own_name, const std::string& name) {
  sockaddr_storage own{}, other{};
  const socklen_t own_length = abstract_address(own_name, own), length = abstract_address(name, other);
  Descriptor socket = open_socket(AF_UNIX);
  if (!socket) return {};
  const bool has_connected = bind(socket.get(), reinterpret_cast<const sockaddr*>(&own), own_length) == 0 &&
                             connect(socket.get(), reinterpret_cast<const sockaddr*>(&other), length) == 0;
  return has_connected ? std::move(socket) : give_up(socket);
}

std::string name_of_peer(const Descriptor& socket) {
  constexpr size_t name_offset = offsetof(sockaddr_un, sun_path) + 1;
  sockaddr_un address{};
  socklen_t length = sizeof address;
  const bool has_name = getpeername(socket.get(), reinterpret_cast<sockaddr*>(&address), &length) == 0 &&
                        address.sun_family == AF_UNIX && length > name_offset;
  return has_name ? std::string(address.sun_path + 1, std::min<size_t>(length, sizeof address) - name_offset) : "";
}

Descriptor dial_tcp(const IpAddress& address, bool avoids_pacing) {
  sockaddr_storage storage{};
  return dial(storage, address.to(storage), avoids_pacing);
}

int connect_result(const Descriptor& socket) {
  pollfd event{socket.get(), POLLOUT, 0};
  if (poll(&event, 1, 0) <= 0) return EINPROGRESS;
  int problem = 0;
  socklen_t length = sizeof problem;
  return getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &problem, &length) == 0 ? problem : errno;
}

bool is_shortage(int problem) {
  return problem == EMFILE || problem == ENFILE || problem == ENOMEM || problem == ENOBUFS;
}

bool can_pass_memory_to(const std::string& name) {
  const Descriptor memory = create_memory_file("tutti-probe", 0);
  const Descriptor socket = dial_name(name);
  if (!socket && is_shortage(errno)) fail_system("open a Unix socket");
  return socket && send_with(socket, "?", memory.get()) == 1;
}

ssize_t send_with(const Descriptor& socket, std::string_view bytes, int attachment) {
  iovec part{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  alignas(cmsghdr) char space[CMSG_SPACE(sizeof attachment)]{};
  if (attachment >= 0) {
    message.msg_control = space;
    message.msg_controllen = sizeof space;
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof attachment);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &attachment, sizeof attachment);
  }
  return sendmsg(socket.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

ssize_t receive_with(int socket, std::span<char> buffer, Descriptor* attachment) {
  iovec part{buffer.data(), buffer.size()};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  alignas(cmsghdr) char space[CMSG_SPACE(sizeof(int))];
  // Without room for descriptors the kernel closes them.
  if (attachment != nullptr) {
    message.msg_control = space;
    message.msg_controllen = sizeof space;
  }
  reserve_standard_descriptors();
  const ssize_t received = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  const cmsghdr* rights = received > 0 && attachment != nullptr ? CMSG_FIRSTHDR(&message) : nullptr;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    *attachment = Descriptor(fd);
  }
  return received;
}

void keep_alive(const Descriptor& socket) {
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 6);
}

void reset_on_close(const Descriptor& socket) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

void close_in_order(const Descriptor& socket) {
  const linger in_the_background{};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &in_the_background, sizeof in_the_background);
}

// Every process may choose Reno.
void avoid_pacing(const Descriptor& socket) { setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, "reno", 4); }

IpAddress local_address_of(const Descriptor& socket) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &length);
  return IpAddress::from(reinterpret_cast<const sockaddr*>(&address));
}

IpAddress remote_address_of(const Descriptor& socket) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  getpeername(socket.get(), reinterpret_cast<sockaddr*>(&address), &length);
  return IpAddress::from(reinterpret_cast<const sockaddr*>(&address));
}

ucred peer_of(const Descriptor& socket) {
  ucred credentials{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t length = sizeof credentials;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &length);
  return credentials;
}

bool is_unacknowledged(const Descriptor& socket, Duration time) {
  int waiting_bytes = 0;
  tcp_info info{};
  socklen_t length = sizeof info;
  return ioctl(socket.get(), TIOCOUTQ, &waiting_bytes) == 0 && waiting_bytes > 0 &&
         getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &length) == 0 && info.tcpi_last_ack_recv * 1ms >= time;
}

}  // namespace tutti
