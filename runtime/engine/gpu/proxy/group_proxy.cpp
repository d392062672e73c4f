#include "engine/gpu/proxy/group_proxy.h"

#include <algorithm>

#include "engine/gpu/peer_routes.h"
#include "engine/gpu/rank_gpu.h"
#include "health/call_text.h"

namespace tutti {

using kernels::gpu::ProxyRequest;

namespace {

std::vector<bool> find_remote_members(const Communicator& communicator) {
  const Membership& group = communicator.group();
  std::vector<bool> is_remote(group.world_ranks.size());
  for (int peer = 0; peer < group.size(); ++peer)
    is_remote[peer] = gpu_domain_of(communicator, peer) != gpu_domain_of(communicator, group.rank);
  return is_remote;
}

ProxyPlace buffer_in_place(uint64_t& address, uint64_t& registration) {
  if (device::read(registration) == 0) return {};
  auto* data = std::bit_cast<std::byte*>(device::read(address));
  return {data, data, std::bit_cast<tutti_net_memory_t*>(device::read(registration))};
}

}  // namespace

GroupProxy::GroupProxy(Communicator& communicator, GroupMemory& memory)
    : communicator_(communicator),
      group_memory_(memory),
      thread_(communicator.services().gpu.proxy_thread()),
      memory_(memory.device, memory, find_remote_members(communicator), communicator.group().rank,
              communicator.services().gpu.network(), communicator.services().gpu.settings().uses_peers) {}

void GroupProxy::make_room_for_local_peers() {
  const std::vector<ProxyPlace> pieces = memory_.allocate_rest_of_pinned();
  const Health::Counted visitor(visitors_);
  const std::lock_guard lock(mutex_);
  for (const ProxyPlace& piece : pieces) memory_.add_pinned(piece);
}

void GroupProxy::add_network(std::unique_ptr<ReductionLink> link) {
  constexpr size_t bytes = NetworkProxy::slot_count * kernels::gpu::proxy_slot_bytes;
  ProxyPlace slots = link->takes_device_memory() ? memory_.allocate_on_device(bytes) : ProxyPlace();
  if (!slots) slots = memory_.allocate_pinned(bytes);
  const Health::Counted visitor(visitors_);
  const std::lock_guard lock(mutex_);
  network_.emplace(std::move(link), slots);
}

void GroupProxy::engage() {
  const std::lock_guard lock(news_mutex_);
  if (is_engaged_) return;
  thread_.add(shared_from_this());
  is_engaged_ = true;
}

void GroupProxy::greet(int peer) {
  engage();
  const std::lock_guard lock(news_mutex_);
  greeted_.push_back(peer);
  has_greetings_ = true;
  thread_.wake();
}

void GroupProxy::set_expectant(bool is_expectant) {
  is_expectant_ = is_expectant;
  if (is_expectant && is_engaged_) thread_.wake();
}

std::optional<Disagreement> GroupProxy::disagreement() const {
  const std::lock_guard lock(news_mutex_);
  return shown_disagreement_;
}

GroupProxy::Outcome GroupProxy::serve() noexcept {
  if (visitors_ != 0) return Outcome::idle;
  const std::lock_guard lock(mutex_);
  if (since_halting_ || communicator_.group().has_failed()) return try_halt() ? Outcome::ended : Outcome::idle;
  try {
    if (has_greetings_) open_greeted();
    bool has_moved = take_requests();
    has_moved |= advance_peers();
    has_moved |= advance_network();
    if (disagreement_) {
      const std::lock_guard news(news_mutex_);
      shown_disagreement_ = disagreement_;
    }
    return has_moved ? Outcome::moved : Outcome::idle;
  } catch (...) {
    communicator_.monitor().fail(current_error());
    return Outcome::moved;
  }
}

void GroupProxy::close() noexcept {
  const Health::Counted visitor(visitors_);
  const std::lock_guard lock(mutex_);
  while (!try_halt()) std::this_thread::sleep_for(50us);
  busy_peers_.clear();
  peers_.clear();
  network_.reset();
}

bool GroupProxy::try_halt() noexcept {
  if (is_halted_) return true;
  const bool is_overdue = (since_halting_ ? *since_halting_ : since_halting_.emplace()).lap() > abandon_patience;
  is_halted_ = true;
  for (auto& [rank, peer] : peers_) is_halted_ &= peer.try_abandon(is_overdue);
  if (!is_halted_) return false;
  if (network_) network_->abandon();
  device::publish(group_memory_.status().is_aborted, 1);
  return true;
}

bool GroupProxy::take_requests() {
  kernels::gpu::StatusPage& status = group_memory_.status();
  const uint64_t before = taken_requests_;
  for (;; ++taken_requests_) {
    ProxyRequest& posted = status.requests[taken_requests_ % kernels::gpu::request_slots];
    if (device::read(posted.label) != taken_requests_ + 1) break;
    const uint64_t what = device::read(posted.what);
    KernelRequest request{.ask = static_cast<kernels::gpu::Ask>(ProxyRequest::ask().of(what)),
                          .peer = static_cast<int>(ProxyRequest::peer().of(what)),
                          .channel = static_cast<uint32_t>(ProxyRequest::channel().of(what)),
                          .is_send = ProxyRequest::is_send().of(what) != 0,
                          .from = buffer_in_place(posted.from, posted.from_registration),
                          .to = buffer_in_place(posted.to, posted.to_registration)};
    request.answer_line = &group_memory_.page_of(request.peer).queues[request.is_send ? 1 : 0][request.channel].answer;
    for (uint32_t word = 0; word < Stamp::word_count; ++word)
      request.stamp.words[word] = device::read(posted.stamp.words[word]);
    take(request);
  }
  if (taken_requests_ != before) device::publish(status.taken_requests, taken_requests_);
  return taken_requests_ != before;
}

// A rank's own queues lead to the network.
void GroupProxy::take(const KernelRequest& request) {
  if (request.peer == communicator_.group().rank) return network_.value().take(request);
  attend_to(peer_of(request.peer, true)).take(request);
}

PeerProxy& GroupProxy::attend_to(PeerProxy& peer) {
  if (!peer.is_attended) busy_peers_.push_back(&peer);
  peer.is_attended = true;
  return peer;
}

// The hello has the peer give credit, so that a short send need not wait for its receive.
PeerProxy& GroupProxy::peer_of(int peer, bool says_hello) {
  if (const auto found = peers_.find(peer); found != peers_.end()) return found->second;
  const Membership& group = communicator_.group();
  if (says_hello) communicator_.services().gpu.tell(group.world_rank_of(peer), group.id, {RouteNote::Say::hello});
  Link& link = communicator_.links().to(Lane::gpu, peer);
  return peers_.try_emplace(peer, link, memory_, peer, disagreement_).first->second;
}

void GroupProxy::open_greeted() {
  std::unique_lock lock(news_mutex_);
  const std::vector<int> greeted = std::exchange(greeted_, {});
  has_greetings_ = false;
  lock.unlock();
  for (const int peer : greeted) attend_to(peer_of(peer, false));
}

// An idle peer's short slices may be in the way of another group's, so one of those gets a look each time too.
bool GroupProxy::advance_peers() {
  if (peers_.empty()) return false;
  auto next = peers_.upper_bound(last_idle_peer_);
  if (next == peers_.end()) next = peers_.begin();
  last_idle_peer_ = next->first;
  attend_to(next->second);

  bool has_moved = false;
  for (PeerProxy* peer : busy_peers_) {
    has_moved |= peer->advance();
    peer->is_attended = !peer->is_idle();
  }
  std::erase_if(busy_peers_, [](const PeerProxy* peer) { return !peer->is_attended; });
  return has_moved;
}

bool GroupProxy::advance_network() try { return network_ && network_->advance(); } catch (const Error& error) {
  const Signature call = signature_in(network_->stamp(), device::read(group_memory_.status().begun_calls));
  fail(error.code(), "{}: {}", describe_call(call, lane_name_of(communicator_.group())), error.what());
}

}  // namespace tutti
