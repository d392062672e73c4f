#include "path.h"

#include <sys/epoll.h>
#include <sys/mman.h>

#include <algorithm>
#include <thread>

#include "../common/blocked_signals.h"
#include "diagnosis.h"

namespace tutti::ib {
namespace {

using Clock = std::chrono::steady_clock;

// Address resolution times out when all ranks of a large job start at once. NCCL repeats it as often.
constexpr int most_retries = 34;
constexpr std::chrono::milliseconds retry_pause{100};
// For the greeting on a port that has failed before. The review then tells whether it works.
constexpr std::chrono::milliseconds patience_on_trial{500};

// After so long without a greeting, the lanes' own retries either get through or report the cause. They must not run
// out while the peer still resolves this side's address, which only Ethernet does, and in up to a second a try.
Clock::duration greeting_patience(Fabric fabric) {
  if (fabric == Fabric::infiniband) return std::chrono::seconds(2);
  return (most_retries + 1) * (std::chrono::seconds(1) + retry_pause);
}

bool has_ended(const std::future<void>& task) {
  return task.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

// Pages of its own, because registering may keep whole pages from a forked child.
Mailbox* map_mailbox() {
  void* pages = mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return new (pages) Mailbox;  // The pages are zero.
}

size_t nearest_count(const tutti_net_route_t& route) { return std::min<size_t>(route.device_count, max_rails); }

// The route's come first. GPU memory is registered beyond its nearest adapters only where rails are never crossed.
std::vector<Port*> usable_ports(const Endpoint& endpoint, const tutti_net_route_t& route, bool is_for_gpu) {
  if (route.device_count < 1) throw Failure("the route lists no device");
  std::vector<Port*> ports;
  for (const int device : std::span(route.devices, nearest_count(route)))
    ports.push_back(&port_at(endpoint.ports, device));
  if (is_for_gpu && endpoint.settings.crossing != Crossing::never) return ports;
  for (const auto& port : endpoint.ports) {
    const bool is_listed = std::ranges::find(ports, port.get()) != ports.end();
    if (!is_listed && (!is_for_gpu || port->can_stand_in_for(*ports.front()))) ports.push_back(port.get());
  }
  return ports;
}

}  // namespace

void Path::Unmap::operator()(Mailbox* mailbox) const { munmap(mailbox, sizeof *mailbox); }

Path::Path(Endpoint& endpoint, const tutti_net_route_t& route, bool is_for_gpu)
    : settings_(endpoint.settings),
      connects_(route.connects != 0),
      failover_(endpoint.host, endpoint.history, route.peer_name ? route.peer_name : "the peer",
                usable_ports(endpoint, route, is_for_gpu)),
      mailbox_(map_mailbox()) {
  handle_.nonce = Clock::now().time_since_epoch().count() & 0xFF'FFFF;
  handle_.mailbox_address = reinterpret_cast<uintptr_t>(mailbox_.get());
  handle_.queue_pairs = settings_.queue_pairs;
  handle_.crossing = settings_.crossing;
  handle_.can_move = failover_.can_move();
  const std::span<Port* const> nearest = failover_.usable().first(nearest_count(route));
  const std::span<Port* const> others = failover_.usable().subspan(nearest.size());
  for (Port* port : nearest) {
    if (!port->has_failed()) offer(*port, Standing::preferred);
  }
  // The accepting side follows the other onto its rails. Spares cost queue pairs, so they wait for a sign of trouble.
  if (!connects_ && settings_.crossing != Crossing::freely) {
    offer_other_rails(others, Standing::preferred);
  } else if (failover_.has_met_peer() ||
             std::ranges::all_of(nearest, [&](Port* port) { return failover_.avoids(*port); })) {
    offer_other_rails(others, Standing::spare);
  }
  if (rails_.empty()) nearest.front()->require_adapter();
}

Path::~Path() {
  if (connecting_.valid()) connecting_.wait();
  failover_.note_end(rails_);
}

void Path::offer(Port& port, Standing standing) {
  rails_.push_back(std::make_unique<Rail>(port, settings_, *mailbox_, handle_.nonce));
  PortAddress& address = handle_.ports[handle_.port_count++] = rails_.back()->own_address();
  address.standing = failover_.avoids(port) ? Standing::avoided : standing;
}

void Path::offer_other_rails(std::span<Port* const> others, Standing standing) {
  const Port& nearest = *failover_.usable().front();
  for (const bool are_good : {true, false}) {
    for (Port* port : others) {
      const bool is_good = !failover_.avoids(*port) && port->is_as_good_as(nearest);
      if (is_good != are_good || port->has_failed() || rails_.size() == max_offered_ports) continue;
      try {
        offer(*port, is_good ? standing : Standing::last_resort);
      } catch (const Failure&) {
        // Any other port is rarely needed, and its absence shows in the error if it is.
        if (is_good && standing == Standing::preferred) throw;
      }
    }
  }
}

bool Path::join(const void* peer_handle, size_t handle_bytes) {
  if (is_joined_) return true;
  if (lane_count_ == 0) start_connecting(parse_handle(peer_handle, handle_bytes));
  if (connecting_.valid()) {
    if (!has_ended(connecting_)) return false;
    connecting_.get();
    greeted_at_ = Clock::now();
  }
  Rail& first = *rails_.front();
  const Clock::duration patience =
      failover_.is_on_trial(first.port()) ? patience_on_trial : greeting_patience(first.own_address().fabric);
  if (!await_greeting() && Clock::now() - greeted_at_ <= patience) return false;
  is_joined_ = true;
  first.dismiss_greeter();
  failover_.note_joined(rails_);
  return true;
}

// Greetings can be lost, and a side that has joined repeats none. So it answers on a lane, which loses nothing.
bool Path::await_greeting() {
  // Relaxed: the adapter writes it, and it publishes nothing else.
  if (std::atomic_ref(mailbox_->peer_has_joined).load(std::memory_order_relaxed) != 0) return true;
  if (!rails_.front()->greeter().is_done()) return false;
  mailbox_->has_joined = 1;
  notify(std::nullopt, &mailbox_->has_joined, 1, offsetof(Mailbox, peer_has_joined));
  return true;
}

bool Path::stop_joining() {
  is_stopping_.store(true, std::memory_order_relaxed);
  return !connecting_.valid() || has_ended(connecting_);
}

void Path::start_connecting(const Handle& peer) {
  const std::vector<PortPair> pairs = pair_ports(handle_, peer, connects_);
  const size_t lanes_per_rail = std::min(handle_.queue_pairs, peer.queue_pairs);
  std::vector<std::unique_ptr<Rail>> paired;
  for (const PortPair& pair : pairs) {
    rails_[pair.own]->pair_with(peer.ports[pair.peer], lanes_per_rail, paired.empty());
    paired.push_back(std::move(rails_[pair.own]));
  }
  rails_ = std::move(paired);
  peer_mailbox_ = peer.mailbox_address;
  peer_can_move_ = peer.can_move != 0;
  std::array<bool, max_rails> on_trial{};
  for (size_t i = 0; i < rails_.size(); ++i) on_trial[i] = failover_.is_on_trial(rails_[i]->port());
  lane_count_ = lanes_per_rail * rails_.size();
  // On Ethernet each of these calls may wait a second for the peer's address, and the caller serves all peers.
  const plugin::BlockedSignals blocked;
  connecting_ = std::async(std::launch::async, [this, on_trial, nonce = peer.nonce] {
    for (size_t i = 0; i < rails_.size(); ++i)
      retry_timeouts(*rails_[i], on_trial[i], [&] { rails_[i]->connect(nonce); });
    Rail& first = *rails_.front();
    retry_timeouts(first, on_trial[0], [&] { first.greeter().greet(first.peer_address(), nonce, settings_); });
  });
}

void Path::retry_timeouts(Rail& rail, bool is_on_trial, const std::function<void()>& call) const {
  for (int retries = 0; !is_stopping_.load(std::memory_order_relaxed); ++retries) {
    try {
      return call();
    } catch (const TimedOut&) {
      if (is_on_trial) rail.note_unanswered();
      if (is_on_trial || retries == most_retries) throw;
    }
    std::this_thread::sleep_for(retry_pause);
  }
}

std::string Path::describe() const {
  std::string text;
  for (const auto& rail : rails_) text += rail->port().name() + " to " + rail->peer_address().name + ", ";
  return text + "queue pairs: " + std::to_string(lane_count_);
}

void Path::notify(std::optional<Notice> notice, const void* data, size_t bytes, size_t offset, uint16_t ticket) {
  Rail& rail = *rails_.front();
  rail.lane(0).post(
      {.local = {reinterpret_cast<uintptr_t>(data), static_cast<uint32_t>(bytes), rail.mailbox_local_key()},
       .remote_address = peer_mailbox_ + offset,
       .remote_key = rail.peer_address().mailbox_key,
       .notice = notice,
       .ticket = ticket,
       .may_inline = true});
}

int Path::arm() {
  if (!epoll_) {
    epoll_ = plugin::Descriptor(epoll_create1(EPOLL_CLOEXEC));
    for (const auto& rail : rails_) {
      for (const int descriptor : rail->descriptors()) {
        epoll_event event{.events = EPOLLIN};
        if (!epoll_ || (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0 && errno != EEXIST)) {
          throw Failure("cannot prepare to sleep: " + explain_errno(errno));
        }
      }
    }
  }
  for (const auto& rail : rails_) rail->arm();
  return epoll_.get();
}

}  // namespace tutti::ib
