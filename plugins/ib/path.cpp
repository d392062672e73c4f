#include "path.h"

#include <sys/epoll.h>
#include <sys/mman.h>

#include <algorithm>

#include "diagnosis.h"

namespace tutti::ib {
namespace {

using Clock = std::chrono::steady_clock;

// A greeting can be lost. After this long the lanes' own retries either get through or report the cause.
constexpr std::chrono::seconds greeting_patience{2};

// Pages of its own, because registering may keep whole pages from a forked child.
Mailbox* map_mailbox() {
  void* pages = mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return new (pages) Mailbox;
}

}  // namespace

void Path::Unmap::operator()(Mailbox* mailbox) const { munmap(mailbox, sizeof *mailbox); }

Path::Path(const Ports& ports, const Settings& settings, const tutti_net_route_t& route)
    : settings_(settings), connects_(route.connects != 0), mailbox_(map_mailbox()) {
  if (route.device_count < 1) throw Failure("the route lists no device");
  handle_.nonce = Clock::now().time_since_epoch().count() & 0xFF'FFFF;
  handle_.mailbox_address = reinterpret_cast<uintptr_t>(mailbox_.get());
  handle_.port_count = std::min<size_t>(route.device_count, max_rails);
  handle_.queue_pairs = settings.queue_pairs;
  for (size_t i = 0; i < handle_.port_count; ++i) {
    const auto device = static_cast<size_t>(route.devices[i]);
    if (device >= ports.size()) throw Failure("there is no device " + std::to_string(route.devices[i]));
    rails_.push_back(std::make_unique<Rail>(*ports[device], settings, *mailbox_, handle_.nonce));
    handle_.ports[i] = rails_.back()->own_address();
  }
}

bool Path::join(const void* peer_handle, size_t handle_bytes) {
  if (is_joined_) return true;
  if (lane_count_ == 0) connect(parse_handle(peer_handle, handle_bytes));
  is_joined_ = rails_.front()->greeter().is_done() || Clock::now() - greeted_at_ > greeting_patience;
  if (is_joined_) rails_.front()->dismiss_greeter();
  return is_joined_;
}

void Path::connect(const Handle& peer) {
  const std::vector<PortPair> pairs = pair_ports(handle_, peer, connects_);
  const size_t lanes_per_rail = std::min(handle_.queue_pairs, peer.queue_pairs);
  std::vector<std::unique_ptr<Rail>> paired;
  for (const PortPair& pair : pairs) {
    rails_[pair.own]->connect(peer.ports[pair.peer], peer.nonce, lanes_per_rail, paired.empty());
    paired.push_back(std::move(rails_[pair.own]));
  }
  rails_ = std::move(paired);
  peer_mailbox_ = peer.mailbox_address;
  lane_count_ = lanes_per_rail * rails_.size();
  rails_.front()->greeter().greet(rails_.front()->peer_address(), peer.nonce, settings_);
  greeted_at_ = Clock::now();
}

std::string Path::describe() const {
  std::string text;
  for (const auto& rail : rails_) text += rail->port().name() + " to " + rail->peer_address().name + ", ";
  return text + "queue pairs: " + std::to_string(lane_count_);
}

void Path::notify(Notice notice, const void* data, size_t bytes, size_t offset, uint16_t ticket) {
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
