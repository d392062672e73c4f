#include "server.h"

#include <cstdio>

#include "support/wire.h"

namespace tutti::reducer {

Server::Server(std::vector<Descriptor> listeners, std::vector<Secret> keys, size_t memory_bytes)
    : keys_(std::move(keys)), budget_{memory_bytes}, acceptor_(std::move(listeners), rules_for_visitors()) {
  for (const Descriptor& listener : acceptor_.listeners()) {
    avoid_pacing(listener);
    poller_.watch(listener.get(), listener.get(), EPOLLIN | EPOLLET);
  }
}

Acceptor<Server::Guest>::Rules Server::rules_for_visitors() {
  const auto greet = [](Descriptor socket) {
    keep_alive(socket);
    auto visitor = std::make_unique<Guest>();
    visitor->peer.socket = std::move(socket);
    return visitor;
  };
  const auto warn = [this](int problem) {
    if (Clock::now() < next_warning_) return;
    std::fprintf(stderr, "tutti reducer: warning: cannot take more connections: %s.\n",
                 describe_errno(problem).c_str());
    next_warning_ = Clock::now() + 1min;
  };
  // A leader that is dropped does not try again, so it gets time for an honest handshake.
  return {.greet = greet,
          .interview = std::bind_front(&Server::interview, this),
          .on_shortage = warn,
          .time_to_prove = 10s,
          .most_visitors = 4096,
          .shortest_visit = 500ms};
}

void Server::run_until(int fd) {
  poller_.watch(fd, fd, EPOLLIN);
  for (bool is_over = false; !is_over;) {
    for (const epoll_event& event : poller_.wait(busy_.empty() ? std::min(next_tick_, accept_by_) : Instant{}, 256)) {
      is_over |= static_cast<int>(event.data.u64) == fd;
      handle(static_cast<int>(event.data.u64), event.events);
    }
    if (Clock::now() >= next_tick_) tick();
    if (Clock::now() >= accept_by_) accept_by_ = acceptor_.advance();
    for (auto rail = busy_.begin(); rail != busy_.end();)
      rail = (*rail)->advance() ? std::next(rail) : busy_.erase(rail);
  }
}

void Server::handle(int fd, uint32_t events) {
  const auto found = guests_.find(fd);
  if (found == guests_.end()) {
    accept_by_ = {};
    return;
  }
  if ((events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) return drop(fd);
  Guest& guest = *found->second;
  guest.peer.may_read |= (events & EPOLLIN) != 0;
  guest.peer.may_write |= (events & EPOLLOUT) != 0;
  busy_.insert(guest.rail);
}

void Server::interview(std::unique_ptr<Guest>& visitor) {
  Guest& guest = *visitor;
  const int fd = guest.peer.socket.get();
  // Here, where a failure costs only this visitor. Watching anew also repeats the news of a leader that has hung up.
  poller_.watch(fd, fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET);
  std::array<char, sizeof(Join)> buffer;
  const size_t wanted = guest.is_greeted ? sizeof(Join) : sizeof(Greeting);
  const ssize_t count = recv(fd, buffer.data(), wanted - guest.inbox.size(), 0);
  if (count < 0 && errno == EAGAIN) return;
  if (count <= 0) return visitor.reset();
  if (guest.inbox.append(buffer.data(), static_cast<size_t>(count)).size() < wanted) return;
  const std::string bytes = std::exchange(guest.inbox, {});
  if (!std::exchange(guest.is_greeted, true)) {
    const auto greeting = Reader(bytes).get<Greeting>();
    if (greeting.magic != greeting_magic) return visitor.reset();
    guest.challenge = {greeting.nonce, random_value<Nonce>()};
    send_with(guest.peer.socket, Writer().put(Greeting{.nonce = guest.challenge.of_reducer}).bytes(), -1);
    if (greeting.version != wire_version) visitor.reset();
    return;
  }
  try {
    guest.join = Reader(bytes).get<Join>();
    seat(guest);
  } catch (const Error& refusal) {
    send_with(guest.peer.socket, failure_note(refusal), -1);
    throw;
  }
  busy_.insert(guest.rail);
  guests_[fd] = std::move(visitor);
}

void Server::seat(Guest& guest) {
  const Join& join = guest.join;
  const Secret key = check_join(join, keys_, guest.challenge);
  if (join.encrypts != 0)
    guest.peer.encrypted = std::make_unique<EncryptedStream>(cipher_for(key, guest.challenge, false));
  auto forming = forming_.find(join.rail);
  if (forming == forming_.end())
    forming = forming_.emplace(join.rail, std::make_shared<ServedRail>(join.seat, budget_)).first;
  forming->second->seat(guest.peer, join.seat, welcome_proof(key, guest.challenge));
  if (guest.peer.encrypted) send_with(guest.peer.socket, make_note(FrameKind::encryption), -1);
  guest.rail = forming->second;
  if (guest.rail->has_started()) forming_.erase(forming);
}

void Server::drop(int fd) {
  const Guest& guest = *guests_.at(fd);
  guest.rail->leave(guest.join.seat.place);
  if (!guest.rail->has_started() && guest.rail->is_empty()) forming_.erase(guest.join.rail);
  if (guest.rail->is_empty()) {
    busy_.erase(guest.rail);
  } else {
    busy_.insert(guest.rail);
  }
  guests_.erase(fd);
}

void Server::tick() {
  next_tick_ = Clock::now() + heartbeat_period;
  for (const auto& [fd, guest] : guests_) busy_.insert(guest->rail);
  for (const std::shared_ptr<ServedRail>& rail : busy_) rail->beat();
}

}  // namespace tutti::reducer
