#include "server.h"

#include <sys/epoll.h>

#include <cstdio>

#include "link/in_network/reducer_connection.h"
#include "peers/endpoints.h"
#include "peers/sockets.h"
#include "support/wire.h"

namespace tutti::reducer {
namespace {

constexpr Duration time_to_join = 10s;
// Visitors beyond the limit push out the oldest, once that has had time for an honest handshake.
constexpr size_t most_visitors = 4096;
constexpr Duration shortest_visit = 500ms;
constexpr int accepts_in_a_turn = 64;

bool is_shortage(int problem) {
  return problem == EMFILE || problem == ENFILE || problem == ENOMEM || problem == ENOBUFS;
}

}  // namespace

Server::Server(std::vector<Descriptor> listeners, std::vector<Secret> keys, size_t memory_bytes)
    : listeners_(std::move(listeners)),
      keys_(std::move(keys)),
      budget_{memory_bytes},
      epoll_(Descriptor::checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll set")) {
  for (const Descriptor& listener : listeners_) {
    avoid_pacing(listener);
    if (!watch(listener.get(), EPOLLIN | EPOLLET)) fail_system("watch the listening socket");
  }
}

bool Server::watch(int fd, uint32_t events) const {
  epoll_event event{.events = events, .data = {.fd = fd}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0 || errno == EEXIST;
}

void Server::run_until(int fd) {
  if (!watch(fd, EPOLLIN)) fail_system("watch for the end");
  for (bool is_over = false; !is_over;) {
    std::array<epoll_event, 256> events;
    const int timeout_ms = may_accept_ || !busy_.empty() ? 0 : static_cast<int>(heartbeat_period / 1ms);
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
    if (count < 0 && errno != EINTR) fail_system("wait for the sockets");
    for (int i = 0; i < count; ++i) {
      is_over |= events[i].data.fd == fd;
      handle(events[i].data.fd, events[i].events);
    }
    if (Clock::now() >= next_tick_) tick();
    if (may_accept_) accept_visitors();
    for (auto rail = busy_.begin(); rail != busy_.end();)
      rail = (*rail)->advance() ? std::next(rail) : busy_.erase(rail);
  }
}

void Server::handle(int fd, uint32_t events) {
  const auto found = guests_.find(fd);
  if (found == guests_.end()) {
    may_accept_ = true;
    return;
  }
  if ((events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) return drop(fd);
  Guest& guest = found->second;
  guest.peer.may_read |= (events & EPOLLIN) != 0;
  guest.peer.may_write |= (events & EPOLLOUT) != 0;
  if (!guest.rail && !interview(guest)) return drop(fd);
  if (guest.rail) busy_.insert(guest.rail);
}

void Server::accept_visitors() {
  may_accept_ = false;
  for (const Descriptor& listener : listeners_) {
    int accepted = 0;
    while (accepted < accepts_in_a_turn && accept_one(listener)) ++accepted;
    may_accept_ |= accepted == accepts_in_a_turn;
  }
}

// Returns whether to try again at once. Otherwise the next tick does.
bool Server::accept_one(const Descriptor& listener) {
  if (visitors_.size() >= most_visitors && !make_room()) return false;
  Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket) {
    const int problem = errno;
    if (!is_shortage(problem)) return problem == ECONNABORTED;
    if (Clock::now() >= next_warning_) {
      std::fprintf(stderr, "tutti reducer: warning: cannot take more connections: %s.\n",
                   describe_errno(problem).c_str());
      next_warning_ = Clock::now() + 1min;
    }
    return make_room();
  }
  const int fd = socket.get();
  if (!watch(fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET)) return true;
  tune_tcp(socket);
  keep_alive(socket);
  Guest& guest = guests_[fd];
  guest.peer.socket = std::move(socket);
  guest.arrival = Clock::now();
  guest.in_visitors = visitors_.insert(visitors_.end(), fd);
  return true;
}

bool Server::make_room() {
  if (visitors_.empty() || Clock::now() - guests_.at(visitors_.front()).arrival < shortest_visit) return false;
  drop(visitors_.front());
  return true;
}

// Returns whether the visitor may stay. The few bytes of an answer always fit a new socket.
bool Server::interview(Guest& guest) {
  std::array<char, sizeof(Join)> buffer;
  const size_t wanted = guest.is_greeted ? sizeof(Join) : sizeof(Greeting);
  guest.inbox.append(buffer.data(), guest.peer.read(buffer.data(), wanted - guest.inbox.size()));
  if (guest.inbox.size() < wanted) return true;
  const std::string bytes = std::exchange(guest.inbox, {});
  if (!std::exchange(guest.is_greeted, true)) {
    const auto greeting = Reader(bytes).get<Greeting>();
    if (greeting.magic != greeting_magic) return false;
    guest.challenge = {greeting.nonce, random_value<Nonce>()};
    guest.peer.notes = Writer().put(Greeting{.nonce = guest.challenge.of_reducer}).bytes();
    guest.peer.write_notes();
    return greeting.version == wire_version;
  }
  try {
    guest.join = Reader(bytes).get<Join>();
    seat(guest);
    return true;
  } catch (const Error& refusal) {
    guest.peer.notes += failure_note(refusal);
    guest.peer.write_notes();
    return false;
  }
}

void Server::seat(Guest& guest) {
  const Join& join = guest.join;
  const Proof welcome = check_join(join, keys_, guest.challenge);
  auto forming = forming_.find(join.rail);
  if (forming == forming_.end())
    forming = forming_.emplace(join.rail, std::make_shared<ServedRail>(join.seat, budget_)).first;
  forming->second->seat(guest.peer, join.seat, welcome);
  guest.rail = forming->second;
  visitors_.erase(guest.in_visitors);
  if (guest.rail->has_started()) forming_.erase(forming);
}

void Server::drop(int fd) {
  const Guest& guest = guests_.at(fd);
  if (guest.rail) {
    guest.rail->leave(guest.join.seat.place);
    if (!guest.rail->has_started() && guest.rail->is_empty()) forming_.erase(guest.join.rail);
    if (guest.rail->is_empty()) {
      busy_.erase(guest.rail);
    } else {
      busy_.insert(guest.rail);
    }
  } else {
    visitors_.erase(guest.in_visitors);
  }
  guests_.erase(fd);
}

void Server::tick() {
  const Instant now = Clock::now();
  next_tick_ = now + heartbeat_period;
  may_accept_ = true;
  while (!visitors_.empty() && now - guests_.at(visitors_.front()).arrival > time_to_join) drop(visitors_.front());
  for (const auto& [fd, guest] : guests_) {
    if (guest.rail) busy_.insert(guest.rail);
  }
  for (const std::shared_ptr<ServedRail>& rail : busy_) rail->beat();
}

}  // namespace tutti::reducer
