#include "peers/sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/un.h>

#include <cstddef>
#include <cstring>

#include "support/mapping.h"
#include "support/text.h"

namespace tutti {
namespace {

Descriptor open_socket(int family) {
  Descriptor opened = open_descriptor([&] { return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (opened) hide_from_children(opened.get());
  return opened;
}

void set_option(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

std::string socket_name(const Nonce& nonce) {
  std::string name = "tutti-";
  for (const uint8_t byte : nonce) name += fmt::format("{:02x}", byte);
  return name;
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
  const bool listens = bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0 &&
                       listen(socket.get(), SOMAXCONN) == 0;
  return listens ? std::move(socket) : give_up(socket);
}

Descriptor dial(const sockaddr_storage& address, socklen_t length) {
  Descriptor socket = open_socket(address.ss_family);
  if (!socket) return {};
  const bool begun =
      connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0 || errno == EINPROGRESS;
  return begun ? std::move(socket) : give_up(socket);
}

Descriptor listen_in_range(IpAddress address, std::string_view port_range) {
  const std::vector<std::string> ends = split(port_range, '-');
  const int first = ends.empty() ? 0 : std::stoi(ends[0]);
  const int last = ends.empty() ? 0 : std::stoi(ends[1]);
  for (int port = first;; ++port) {
    address.port = static_cast<uint16_t>(port);
    sockaddr_storage storage{};
    const socklen_t length = address.to(storage);
    Descriptor socket = listen_at(storage, length);
    if (socket || (errno != EADDRINUSE && errno != EACCES) || port == last) return socket;
  }
}

}  // namespace

Descriptor listen_on_name(const std::string& name) {
  sockaddr_storage address{};
  const socklen_t length = abstract_address(name, address);
  return listen_at(address, length);
}

Listeners listen_locally(const Nonce& name) {
  Listeners listeners{.local = listen_on_name(socket_name(name))};
  if (!listeners.local) fail_system("listen on a Unix socket");
  return listeners;
}

void listen_on_interfaces(Listeners& listeners, const std::vector<Interface>& interfaces, std::string_view port_range) {
  for (Interface interface : interfaces) {
    Descriptor socket = listen_in_range(interface.address, port_range);
    // An IPv6 address cannot be used while the kernel checks it for duplicates.
    const bool others_may_do = !listeners.tcp.empty() || !interface.address.same_ip(interfaces.back().address);
    if (!socket && errno == EADDRNOTAVAIL && others_may_do) continue;
    if (!socket) {
      const int number = errno;
      const bool range_is_full = number == EADDRINUSE && !port_range.empty();
      fail(TUTTI_ERROR_NETWORK, "Cannot listen on {} ({}): {}.", interface.name, interface.address.text(),
           range_is_full ? fmt::format("every port of TUTTI_PORT_RANGE={} is taken; widen it", port_range)
                         : describe_errno(number));
    }
    interface.address = local_address_of(socket);
    listeners.interfaces.push_back(std::move(interface));
    listeners.tcp.push_back(std::move(socket));
  }
}

Descriptor accept_on(const Descriptor& listener) {
  return open_descriptor([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

Descriptor dial_name(const std::string& name) {
  sockaddr_storage address{};
  return dial(address, abstract_address(name, address));
}

Descriptor dial_local(const Nonce& name) { return dial_name(socket_name(name)); }

Descriptor dial_tcp(const IpAddress& address) {
  sockaddr_storage storage{};
  return dial(storage, address.to(storage));
}

bool can_pass_memory_to(const Nonce& name) {
  const Descriptor memory = create_memory_file("tutti-probe", 0);
  const Descriptor socket = dial_local(name);
  if (!socket && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) fail_system("open a Unix socket");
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
  const StandardDescriptorGuard guard;
  const ssize_t received = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  const cmsghdr* rights = received > 0 && attachment != nullptr ? CMSG_FIRSTHDR(&message) : nullptr;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    *attachment = Descriptor(fd);
  }
  return received;
}

void tune_tcp(const Descriptor& socket) { set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1); }

IpAddress local_address_of(const Descriptor& socket) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &length);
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
         getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &length) == 0 && info.tcpi_last_ack_recv * 1ms > time;
}

}  // namespace tutti
