// Stops a growth's leader just before it tells the newcomers that the growth stands. One source of a program includes
// this, since it takes the place of sendmsg.
#pragma once

#include <dlfcn.h>
#include <sys/socket.h>

#include <string_view>
#include <utility>

namespace tutti::test {

// For the thread that calls grow. It runs once, with the connection to the growth's tracker.
inline thread_local void (*before_leaders_word)(int socket) = nullptr;

// It is the only empty block that a leader sends: a frame of 8 bytes, tracker::Kind::block and a length of 0.
inline bool is_leaders_word(const msghdr& message) {
  if (message.msg_iovlen != 1) return false;
  const std::string_view bytes(static_cast<const char*>(message.msg_iov->iov_base), message.msg_iov->iov_len);
  return bytes.size() == 13 && bytes.ends_with(std::string_view("\3\0\0\0\0", 5));
}

}  // namespace tutti::test

// NOLINTNEXTLINE(misc-definitions-in-headers, readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] ssize_t sendmsg(int socket, const msghdr* message, int flags) {
  using namespace tutti::test;
  static const auto real = reinterpret_cast<decltype(&sendmsg)>(dlsym(RTLD_NEXT, "sendmsg"));
  if (before_leaders_word != nullptr && is_leaders_word(*message)) std::exchange(before_leaders_word, nullptr)(socket);
  return real(socket, message, flags);
}
