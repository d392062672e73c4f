#include "channel.h"

#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>
#include <numeric>

namespace tutti::tcp {
namespace {

size_t finish_in_order(Ring<Request*, most_requests>& unfinished) {
  size_t count = 0;
  for (; !unfinished.empty() && unfinished.front()->open_stripes == 0; ++count) {
    unfinished.front()->finished = true;
    unfinished.pop();
  }
  return count;
}

Stripes cut_evenly(size_t payload_bytes, size_t streams) {
  Stripes stripes{};
  std::fill_n(stripes.begin(), streams, payload_bytes / streams / 64 * 64);
  stripes[streams - 1] += static_cast<uint32_t>(payload_bytes - streams * stripes[0]);
  return stripes;
}

}  // namespace

Channel::Channel(std::vector<Descriptor> sockets, size_t rails, std::string peer) : peer_(std::move(peer)) {
  streams_.reserve(sockets.size());
  for (Descriptor& socket : sockets) streams_.emplace_back(std::move(socket));
  if (rails > 1) balancer_.emplace(streams_);
}

Request& Channel::new_request(bool is_send) {
  Request& request =
      free_requests_ ? *std::exchange(free_requests_, free_requests_->next_free) : requests_.emplace_back();
  request.is_send = is_send;
  request.finished = false;
  (is_send ? unfinished_sends_ : unfinished_receives_).push(&request);
  return request;
}

void Channel::free_request(Request& request) {
  --(request.is_send ? untested_sends_ : untested_receives_);
  request.next_free = std::exchange(free_requests_, &request);
}

Request* Channel::unless_finished(Request& request) {
  if (!request.finished) return &request;
  free_request(request);
  return nullptr;
}

bool Channel::send(const void* header, const void* data, size_t bytes, tutti_net_memory_t* /*memory*/,
                   Request*& request) {
  const std::span payload(static_cast<const std::byte*>(data), bytes);
  if (payload.size() > most_message_bytes) {
    throw Failure("a message of " + std::to_string(payload.size()) + " bytes to " + peer_ + " exceeds the limit of " +
                  std::to_string(most_message_bytes) + ". Cut it into slices");
  }
  if (sending_failed()) {
    if (input_exhausted()) report_loss();
    return false;
  }
  if (unfinished_sends_.size() == most_requests) return false;

  Frame frame;
  std::memcpy(frame.header, header, sizeof frame.header);
  frame.payload_bytes = static_cast<uint32_t>(payload.size());
  frame.check = frame.payload_bytes ^ magic_number;
  const bool direct = unfinished_sends_.empty() && !is_striped(payload.size());
  const size_t written = direct ? streams_[0].write_now(frame, payload) : 0;
  request = nullptr;
  if (written == sizeof frame + payload.size()) return true;

  Request& queued = new_request(true);
  queued.preamble.frame = frame;
  if (is_striped(payload.size())) {
    queue_stripes(queued, payload);
  } else {
    const size_t of_frame = std::min(written, sizeof frame);
    streams_[0].queue_write(queued, std::as_bytes(std::span(&queued.preamble.frame, 1)).subspan(of_frame),
                            payload.subspan(written - of_frame));
  }
  // After a short write, or behind other sends, the socket is known to be full.
  if (!direct && unfinished_sends_.size() == 1) advance_sends();
  request = unless_finished(queued);
  return true;
}

void Channel::queue_stripes(Request& request, std::span<const std::byte> payload) {
  const Stripes& stripes = request.preamble.stripes =
      balancer_ ? balancer_->cut(payload.size()) : cut_evenly(payload.size(), streams_.size());
  streams_[0].queue_write(request, std::as_bytes(std::span(&request.preamble, 1)), payload.first(stripes[0]));
  for (size_t i = 1, offset = stripes[0]; i < streams_.size(); offset += stripes[i++]) {
    if (stripes[i] != 0) streams_[i].queue_write(request, {}, payload.subspan(offset, stripes[i]));
  }
}

void Channel::advance_sends() {
  if (unfinished_sends_.empty()) return;
  for (Stream& stream : streams_) stream.write_queued();
  untested_sends_ += finish_in_order(unfinished_sends_);
}

void Channel::advance_receives() {
  if (unfinished_receives_.empty()) return;
  // A long payload is mostly followed by another, so take the next preamble along, but none of its payload.
  if (streams_[0].wants_to_read())
    inbox_.fill(streams_[0].read_queued(inbox_.make_room().first(preamble_bytes(min_striped_bytes))));
  for (size_t i = 1; i < streams_.size(); ++i) streams_[i].read_queued({});
  untested_receives_ += finish_in_order(unfinished_receives_);
}

std::optional<size_t> Channel::next_message() const {
  if (inbox_.size() < sizeof(Frame)) return std::nullopt;
  Frame frame;
  std::memcpy(&frame, inbox_.data(), sizeof frame);
  const size_t bytes = frame.payload_bytes;
  if (frame.check != (bytes ^ magic_number) || bytes > most_message_bytes) {
    throw Failure("a damaged frame, claiming " + std::to_string(bytes) + " bytes, came from " + peer_);
  }
  if (inbox_.size() < preamble_bytes(bytes) + (bytes <= eager_bytes ? bytes : 0)) return std::nullopt;
  return bytes;
}

size_t Channel::shown_message() const {
  if (const auto bytes = next_message()) return *bytes;
  throw Failure("no message from " + peer_ + " is waiting. Call irecv or release only after probe has shown one");
}

Stripes Channel::shown_stripes(size_t payload_bytes) const {
  Stripes stripes{static_cast<uint32_t>(payload_bytes)};
  if (!is_striped(payload_bytes)) return stripes;
  std::memcpy(&stripes, inbox_.data() + sizeof(Frame), sizeof stripes);
  if (std::accumulate(stripes.begin(), stripes.begin() + std::ssize(streams_), size_t{0}) != payload_bytes) {
    throw Failure("a damaged frame, whose stripes do not add up, came from " + peer_);
  }
  return stripes;
}

// The peer answers what it has received, so this is when a measurement can end.
void Channel::consume(size_t bytes) {
  inbox_.consume(bytes);
  if (balancer_) balancer_->measure();
}

std::optional<size_t> Channel::fetch_message() {
  const bool within_payload = streams_[0].wants_to_read();
  advance_receives();
  if (const auto bytes = next_message(); bytes || within_payload) return bytes;
  inbox_.fill(streams_[0].read_now(inbox_.make_room()));
  return next_message();
}

bool Channel::probe(tutti_net_message_t& message) {
  advance_sends();
  if (const auto bytes = fetch_message()) {
    message = {inbox_.data(), *bytes, *bytes <= eager_bytes ? inbox_.data() + sizeof(Frame) : nullptr};
    return true;
  }
  const bool ended = unfinished_receives_.empty() ? streams_[0].read_ended() : receiving_failed();
  if (ended && untested_sends_ + untested_receives_ == 0) report_loss();
  return false;
}

bool Channel::receive(void* data, tutti_net_memory_t* /*memory*/, Request*& request) {
  auto* const into = static_cast<std::byte*>(data);
  const size_t bytes = shown_message();
  if (unfinished_receives_.size() == most_requests) return false;
  const Stripes stripes = shown_stripes(bytes);
  consume(preamble_bytes(bytes));
  const size_t present = std::min<size_t>(inbox_.size(), stripes[0]);
  std::copy_n(inbox_.data(), present, into);
  inbox_.consume(present);
  request = nullptr;
  if (present == bytes) return true;

  Request& queued = new_request(false);
  if (present < stripes[0]) streams_[0].queue_read(queued, {into + present, stripes[0] - present});
  for (size_t i = 1, offset = stripes[0]; i < streams_.size(); offset += stripes[i++]) {
    if (stripes[i] != 0) streams_[i].queue_read(queued, {into + offset, stripes[i]});
  }
  advance_receives();
  request = unless_finished(queued);
  return true;
}

void Channel::release() {
  const size_t bytes = shown_message();
  if (bytes > eager_bytes) {
    throw Failure("the " + std::to_string(bytes) + " bytes from " + peer_ + " were not shown as data. Use irecv");
  }
  consume(sizeof(Frame) + bytes);
}

bool Channel::test(Request* request) {
  if (!request->finished) {
    advance_sends();
    advance_receives();
  }
  if (!unless_finished(*request)) return true;
  if (request->is_send ? sending_failed() && input_exhausted() : receiving_failed()) report_loss();
  return false;
}

bool Channel::sending_failed() const {
  return std::any_of(streams_.begin(), streams_.end(), [](const Stream& stream) { return stream.write_failed(); });
}

// True once every receive that can finish has finished, and one is left that cannot.
bool Channel::receiving_failed() const {
  return std::any_of(streams_.begin(), streams_.end(), [](const Stream& stream) { return stream.cut_short(); }) &&
         std::none_of(streams_.begin(), streams_.end(), [](const Stream& stream) { return stream.wants_to_read(); });
}

bool Channel::input_exhausted() {
  if (fetch_message() || untested_receives_ != 0) return false;
  return unfinished_receives_.empty() ? streams_[0].read_ended() : receiving_failed();
}

void Channel::report_loss() const {
  for (const Stream& stream : streams_) {
    const int error = stream.error();
    if (error != 0 && error != ECONNRESET && error != EPIPE) {
      throw Failure("the connection to " + peer_ + " failed: " + error_text(error));
    }
  }
  throw PeerGone(peer_ + " closed the connection. Its own output may say why");
}

bool Channel::arm(int& fd, short& events) {
  if (untested_sends_ + untested_receives_ != 0 || next_message() || receiving_failed()) return false;
  if (streams_[0].read_ended() && unfinished_receives_.empty()) return false;
  for (Stream& stream : streams_) stream.set_low_water();
  static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT);
  const auto awaited = [&](size_t i) {
    const bool reads = i == 0 ? !streams_[0].read_ended() : streams_[i].wants_to_read();
    return static_cast<short>((reads ? POLLIN : 0) | (streams_[i].wants_to_write() ? POLLOUT : 0));
  };
  if (streams_.size() == 1) {
    fd = streams_[0].fd();
    events = awaited(0);
    return true;
  }
  if (!epoll_) epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll_) throw Failure("cannot wait for " + peer_ + ": " + error_text(errno));
  for (size_t i = 0; i < streams_.size(); ++i) watch(i, static_cast<uint32_t>(awaited(i)));
  fd = epoll_.get();
  events = POLLIN;
  return true;
}

void Channel::watch(size_t stream, uint32_t events) {
  const uint32_t before = std::exchange(watched_events_[stream], events);
  if (before == events) return;
  // An idle stream leaves the set, since epoll reports a hang-up even where it is asked for nothing.
  const int operation = before == 0 ? EPOLL_CTL_ADD : events == 0 ? EPOLL_CTL_DEL : EPOLL_CTL_MOD;
  epoll_event event{.events = events};
  if (epoll_ctl(epoll_.get(), operation, streams_[stream].fd(), &event) != 0) {
    throw Failure("cannot wait for " + peer_ + ": " + error_text(errno));
  }
}

bool Channel::drain() {
  bool drained = true;
  for (Stream& stream : streams_) drained &= stream.drain();
  return drained;
}

}  // namespace tutti::tcp
