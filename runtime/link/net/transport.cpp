#include "link/net/transport.h"

#include <algorithm>
#include <thread>

namespace tutti::net {
namespace {

constexpr Duration setup_interval = 200us;
constexpr Duration absorb_interval = 2ms;
// How long a failed call waits for its slices in flight. After that only closing the connection frees its buffers.
constexpr Duration abandon_patience = 500ms;
constexpr size_t least_registered_bytes = 8 << 10;

class NetLink final : public Link {
 public:
  NetLink(Transport& transport, Multiplexer& multiplexer, int world_rank, ChannelId channel)
      : transport_(transport),
        multiplexer_(multiplexer),
        channel_(multiplexer.open(channel)),
        world_rank_(world_rank) {}

  Progress send(Transfer& transfer) override {
    if (!transfer.begun) {
      send_memory_ = transfer.device != nullptr ? transfer.device->registration
                                                : transport_.registration_of(transfer.from, transfer.bytes);
    }
    return multiplexer_.send(channel_, transfer, send_memory_);
  }

  Progress receive(Transfer& transfer) override {
    if (!transfer.begun) receive_memory_ = transport_.registration_of(transfer.to, transfer.bytes);
    return multiplexer_.receive(channel_, transfer, receive_memory_);
  }

  bool peek(Signature& signature) override { return multiplexer_.peek(channel_, signature); }

  void abandon(Transfer& transfer) noexcept override {
    try {
      for (Stopwatch waited; waited.lap() < abandon_patience; std::this_thread::sleep_for(50us)) {
        if (multiplexer_.try_abandon(channel_, transfer)) return;
      }
    } catch (const std::exception&) {
      // Disconnecting needs no memory.
    }
    transport_.disconnect_now(multiplexer_, world_rank_);
  }

  void prepare_to_sleep(WakeSources& sources) override { multiplexer_.prepare_to_sleep(sources); }

 private:
  Transport& transport_;
  Multiplexer& multiplexer_;
  Multiplexer::Channel& channel_;
  int world_rank_;
  tutti_net_memory_t* send_memory_ = nullptr;
  tutti_net_memory_t* receive_memory_ = nullptr;
};

}  // namespace

Transport::Transport(std::unique_ptr<Plugin> plugin, std::vector<int> devices, Control& control, const Roster& roster,
                     const Log& log)
    : plugin_(std::move(plugin)), devices_(std::move(devices)), control_(control), roster_(roster), log_(log) {
  control.subscribe(Topic::net_handle, [this](int from, Reader& body, Descriptor) {
    const std::lock_guard lock(mutex_);
    peer_of(from).its_handle = body.get_text();
  });
  control.subscribe(Topic::net_refusal,
                    [this](int from, Reader& body, Descriptor) { control_.note_unreachable(from, get_error(body)); });
  control.add_chore([this](std::vector<pollfd>&) { return do_chores(); });
  if (takes(TUTTI_NET_MEMORY_DMABUF)) MemoryRegistry::instance().wants_dmabufs = true;
  MemoryRegistry::instance().subscribe(*this);
}

Transport::~Transport() {
  MemoryRegistry::instance().unsubscribe(*this);
  drain({});
  for (const auto& [region_id, memory] : registrations_) {
    if (memory != nullptr) plugin_->api().deregister_memory(plugin_->endpoint(), memory);
  }
}

Transport::Peer& Transport::peer_of(int world_rank) {
  if (const auto found = peers_.find(world_rank); found != peers_.end()) return found->second;
  auto multiplexer = std::make_unique<Multiplexer>(*plugin_, control_, slice_buffers_, world_rank);
  control_.watch(world_rank);
  control_.wake();
  return peers_.emplace(world_rank, Peer{std::move(multiplexer)}).first->second;
}

std::unique_ptr<Link> Transport::open(int world_rank, ChannelId channel) {
  const std::lock_guard lock(mutex_);
  return std::make_unique<NetLink>(*this, *peer_of(world_rank).multiplexer, world_rank, channel);
}

void Transport::discard(ChannelId channel) {
  const std::lock_guard lock(mutex_);
  for (auto& [world_rank, peer] : peers_) peer.multiplexer->discard(channel, false);
  absorb_until_ = Clock::now() + 2 * abandon_patience;
  control_.wake();
}

void Transport::retire(ChannelId channel) {
  const std::lock_guard lock(mutex_);
  for (auto& [world_rank, peer] : peers_) peer.multiplexer->discard(channel, true);
}

Instant Transport::do_chores() {
  const std::lock_guard lock(mutex_);
  const Instant now = Clock::now();
  Instant next = Instant::max();
  if (is_closing_) return next;
  bool is_setting_up = false;
  for (auto& [world_rank, peer] : peers_) {
    if (!peer.is_settled) set_up(world_rank, peer);
    is_setting_up |= !peer.is_settled;
    // Until the peer's handle has come there is nothing to poll: its message wakes the thread.
    if (!peer.is_settled && peer.its_handle) next = now + setup_interval;
    if (now < absorb_until_) peer.multiplexer->absorb();
  }
  if (!is_setting_up) descriptor_guard_.reset();
  return now < absorb_until_ ? std::min(next, now + absorb_interval) : next;
}

void Transport::set_up(int world_rank, Peer& peer) {
  try {
    if (!peer.problem) return advance_set_up(world_rank, peer);
  } catch (const Error& error) {
    peer.problem = error;
  }
  Writer refusal;
  put_error(refusal, *peer.problem);
  control_.post(world_rank, Topic::net_refusal, refusal);
  control_.note_unreachable(world_rank, *peer.problem);
  give_up_on(peer);
}

void Transport::advance_set_up(int world_rank, Peer& peer) {
  const tutti_net_v1_t& api = plugin_->api();
  const StandardDescriptorGuard guard;
  if (!descriptor_guard_) descriptor_guard_.emplace();
  const Descriptor* control_socket = control_.socket_to(world_rank);
  if (peer.half_open == nullptr && control_socket != nullptr) listen_for(world_rank, peer, *control_socket);
  if (peer.unsent_handle) control_.post(world_rank, Topic::net_handle, Writer().put_text(*peer.unsent_handle));
  peer.unsent_handle.reset();
  if (peer.half_open != nullptr && peer.its_handle) {
    const auto step = roster_.own_rank < world_rank ? api.connect : api.accept;
    const tutti_net_status_t status = step(peer.half_open, peer.its_handle->data(), peer.its_handle->size());
    if (status != TUTTI_NET_OK && status != TUTTI_NET_AGAIN) throw plugin_->last_error();
    if (status == TUTTI_NET_OK) {
      peer.multiplexer->adopt(std::exchange(peer.half_open, nullptr));
      peer.its_handle.reset();
      peer.is_settled = true;
      log_.write(Level::info, Subsystem::net, "Connected to {} through {}.", roster_.describe(world_rank), api.name);
      return;
    }
  }
  // A peer that has finalized may have connected and sent first, so its handle is still worth trying.
  const std::optional<Departure> departure = control_.departure_of(world_rank);
  if (departure && !(departure->kind == Departure::Kind::finalized && peer.its_handle && peer.half_open != nullptr)) {
    give_up_on(peer);
  }
}

void Transport::listen_for(int world_rank, Peer& peer, const Descriptor& control_socket) {
  const std::string local_ip = roster_.is_local(world_rank) ? "127.0.0.1" : local_address_of(control_socket).text();
  const std::string peer_name = roster_.describe(world_rank);
  const tutti_net_route_t route{devices_.data(), static_cast<int>(devices_.size()),
                                roster_.own_rank < world_rank ? 1 : 0, peer_name.c_str(), local_ip.c_str()};
  std::string handle(TUTTI_NET_MAX_HANDLE_BYTES, '\0');
  size_t handle_bytes = 0;
  tutti_net_connection_t* connection = nullptr;
  if (plugin_->api().listen(plugin_->endpoint(), &route, &connection, handle.data(), &handle_bytes) != TUTTI_NET_OK) {
    throw plugin_->last_error();
  }
  peer.half_open = connection;
  handle.resize(std::min(handle_bytes, handle.size()));
  peer.unsent_handle = std::move(handle);
}

void Transport::give_up_on(Peer& peer) {
  while (peer.half_open != nullptr && plugin_->api().disconnect(peer.half_open, 0) == TUTTI_NET_AGAIN) {
    std::this_thread::yield();
  }
  peer.half_open = nullptr;
  peer.is_settled = true;
}

void Transport::disconnect_now(Multiplexer& multiplexer, int world_rank) noexcept {
  const std::lock_guard lock(mutex_);
  while (!multiplexer.disconnect(false)) std::this_thread::yield();
  try {
    control_.note_unreachable(
        world_rank, {TUTTI_ERROR_NETWORK, "it did not take a failed call's data, so the connection was closed"});
  } catch (const std::exception&) {
    // Calls that need the peer then end at the timeout.
  }
}

void Transport::drain(Duration patience) {
  Stopwatch stopwatch;
  for (bool all_closed = false; !all_closed;) {
    const Duration waited = stopwatch.lap();
    if (waited > 0ns) std::this_thread::sleep_for(std::min<Duration>(waited / 8, 10ms));
    const std::lock_guard lock(mutex_);
    is_closing_ = all_closed = true;
    for (auto& [world_rank, peer] : peers_) {
      give_up_on(peer);
      all_closed &= peer.multiplexer->disconnect(waited < patience && !control_.departure_of(world_rank));
    }
  }
}

bool Transport::takes(uint32_t memory_kind) const {
  return std::all_of(devices_.begin(), devices_.end(), [&](int device) {
    return (plugin_->devices()[static_cast<size_t>(device)].memory_kinds & memory_kind) != 0;
  });
}

uint64_t Transport::megabits_per_second() const {
  return plugin_->devices()[static_cast<size_t>(devices_.front())].megabits_per_second;
}

tutti_net_memory_t* Transport::registration_of(const void* data, size_t bytes) {
  if (bytes < least_registered_bytes || plugin_->api().register_memory == nullptr) return nullptr;
  const std::optional<Region> region = MemoryRegistry::instance().find(data, bytes);
  return region ? registration_of(*region, TUTTI_NET_MEMORY_HOST) : nullptr;
}

tutti_net_memory_t* Transport::registration_on_device(const Region& region) {
  if (region.file >= 0 && takes(TUTTI_NET_MEMORY_DMABUF)) return registration_of(region, TUTTI_NET_MEMORY_DMABUF);
  return takes(TUTTI_NET_MEMORY_DEVICE) ? registration_of(region, TUTTI_NET_MEMORY_DEVICE) : nullptr;
}

tutti_net_memory_t* Transport::registration_of(const Region& region, uint32_t kind) {
  const std::lock_guard lock(registrations_mutex_);
  const auto [entry, is_new] = registrations_.try_emplace(region.id, nullptr);
  if (!is_new) return entry->second;
  const StandardDescriptorGuard guard;
  const bool is_dmabuf = kind == TUTTI_NET_MEMORY_DMABUF;
  if (plugin_->api().register_memory(plugin_->endpoint(), region.data, region.bytes, kind, is_dmabuf ? region.file : -1,
                                     is_dmabuf ? region.file_offset : 0, &entry->second) != TUTTI_NET_OK) {
    entry->second = nullptr;
    log_.write(Level::warn, Subsystem::net, "A buffer is used unregistered, which is slower: {}",
               plugin_->last_error().what());
  }
  return entry->second;
}

void Transport::forget(uint64_t region_id) {
  std::unique_lock lock(registrations_mutex_);
  const auto node = registrations_.extract(region_id);
  // Deregistering GPU memory may wait for a kernel, and that for a thread which needs the lock.
  lock.unlock();
  if (node && node.mapped() != nullptr) plugin_->api().deregister_memory(plugin_->endpoint(), node.mapped());
}

}  // namespace tutti::net
