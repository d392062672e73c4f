#include "link/net/transport.h"

#include <algorithm>
#include <thread>

namespace tutti::net {
namespace {

constexpr Duration setup_interval = 200us;
constexpr Duration absorb_interval = 2ms;
constexpr size_t least_registered_bytes = 8 << 10;

class NetLink final : public Link {
 public:
  NetLink(Transport& transport, Multiplexer& multiplexer, int world_rank, ChannelId channel)
      : transport_(transport),
        multiplexer_(multiplexer),
        channel_(multiplexer.open(channel)),
        world_rank_(world_rank) {}

  Progress send(Transfer& transfer) override {
    if (!transfer.begun) send_memory_ = registration_of(transfer, transfer.from);
    return multiplexer_.send(channel_, transfer, send_memory_);
  }

  Progress receive(Transfer& transfer) override {
    if (!transfer.begun) receive_memory_ = registration_of(transfer, transfer.to);
    return multiplexer_.receive(channel_, transfer, receive_memory_);
  }

  bool peek(Signature& signature) override { return multiplexer_.peek(channel_, signature); }

  void abandon(Transfer& transfer) noexcept override {
    for (Stopwatch waited; !try_abandon(transfer, waited.lap() > abandon_patience);) std::this_thread::sleep_for(50us);
  }

  bool try_abandon(Transfer& transfer, bool is_overdue) noexcept override {
    try {
      if (multiplexer_.try_abandon(channel_, transfer)) return true;
      if (!is_overdue) return false;
    } catch (const std::exception&) {
      // Disconnecting needs no memory.
    }
    return transport_.try_disconnect(multiplexer_, world_rank_);
  }

  void prepare_to_sleep(WakeSources& sources) override { multiplexer_.prepare_to_sleep(sources); }

 private:
  tutti_net_memory_t* registration_of(const Transfer& transfer, const void* data) const {
    return transfer.device_memory != nullptr ? transfer.device_memory
                                             : transport_.registration_of(data, transfer.bytes);
  }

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
    const bool is_for_gpu = body.get_flag();
    peer_of(from, is_for_gpu).its_handle = body.get_text();
  });
  control.subscribe(Topic::net_refusal,
                    [this](int from, Reader& body, Descriptor) { control_.note_unreachable(from, get_error(body)); });
  control.add_chore([this](std::vector<pollfd>&) { return do_chores(); });
  MemoryRegistry::instance().subscribe(*this);
}

Transport::~Transport() {
  MemoryRegistry::instance().unsubscribe(*this);
  drain({});
  for (const auto& [region_id, memory] : registrations_) {
    if (memory != nullptr) plugin_->api().deregister_memory(plugin_->endpoint(), memory);
  }
}

Transport::Peer& Transport::peer_of(int world_rank, bool is_for_gpu) {
  if (const auto found = peers_.find({world_rank, is_for_gpu}); found != peers_.end()) return found->second;
  auto multiplexer = std::make_unique<Multiplexer>(*plugin_, control_, slice_buffers_, world_rank);
  control_.watch(world_rank);
  control_.wake();
  return peers_.emplace(std::pair(world_rank, is_for_gpu), Peer{world_rank, is_for_gpu, std::move(multiplexer)})
      .first->second;
}

std::unique_ptr<Link> Transport::open(int world_rank, ChannelId channel) {
  const std::lock_guard lock(mutex_);
  Multiplexer& multiplexer = *peer_of(world_rank, lane_of(channel) == Lane::gpu).multiplexer;
  return std::make_unique<NetLink>(*this, multiplexer, world_rank, channel);
}

void Transport::set_gpu_devices(std::vector<int> devices) {
  const std::lock_guard lock(mutex_);
  gpu_devices_ = std::move(devices);
  control_.wake();
}

void Transport::discard(ChannelId channel) {
  const std::lock_guard lock(mutex_);
  for (auto& [key, peer] : peers_) peer.multiplexer->discard(channel, false);
  absorb_until_ = Clock::now() + 2 * abandon_patience;
  control_.wake();
}

void Transport::retire(ChannelId channel) {
  const std::lock_guard lock(mutex_);
  for (auto& [key, peer] : peers_) peer.multiplexer->discard(channel, true);
}

Instant Transport::do_chores() {
  const std::lock_guard lock(mutex_);
  const Instant now = Clock::now();
  Instant next = Instant::max();
  if (is_closing_) return next;
  bool is_setting_up = false;
  for (auto& [key, peer] : peers_) {
    if (peer.is_for_gpu && gpu_devices_.empty()) continue;
    if (!peer.is_settled) set_up(peer);
    const bool is_giving_up = peer.is_settled && !give_up_on(peer);
    is_setting_up |= !peer.is_settled || is_giving_up;
    // Until the peer's handle has come there is nothing to poll: its message wakes the thread.
    if (is_giving_up || (!peer.is_settled && peer.its_handle)) next = now + setup_interval;
    if (now < absorb_until_) peer.multiplexer->absorb();
  }
  if (!is_setting_up) descriptor_guard_.reset();
  return now < absorb_until_ ? std::min(next, now + absorb_interval) : next;
}

void Transport::set_up(Peer& peer) {
  try {
    if (!peer.problem) return advance_set_up(peer);
  } catch (const Error& error) {
    peer.problem = error;
  }
  Writer refusal;
  put_error(refusal, *peer.problem);
  control_.post(peer.world_rank, Topic::net_refusal, refusal);
  control_.note_unreachable(peer.world_rank, *peer.problem);
  give_up_on(peer);
}

void Transport::advance_set_up(Peer& peer) {
  const int world_rank = peer.world_rank;
  const tutti_net_v1_t& api = plugin_->api();
  const StandardDescriptorGuard guard;
  if (!descriptor_guard_) descriptor_guard_.emplace();
  const Descriptor* control_socket = control_.socket_to(world_rank);
  if (peer.half_open == nullptr && control_socket != nullptr) listen_for(peer, *control_socket);
  if (peer.unsent_handle)
    control_.post(world_rank, Topic::net_handle, Writer().put(peer.is_for_gpu).put_text(*peer.unsent_handle));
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

void Transport::listen_for(Peer& peer, const Descriptor& control_socket) {
  const int world_rank = peer.world_rank;
  const std::vector<int>& devices = peer.is_for_gpu ? gpu_devices_ : devices_;
  const std::string local_ip = roster_.is_local(world_rank) ? "127.0.0.1" : local_address_of(control_socket).text();
  const std::string peer_name = roster_.describe(world_rank);
  const tutti_net_route_t route{devices.data(), static_cast<int>(devices.size()), roster_.own_rank < world_rank ? 1 : 0,
                                peer_name.c_str(), local_ip.c_str()};
  std::string handle(TUTTI_NET_MAX_HANDLE_BYTES, '\0');
  size_t handle_bytes = 0;
  tutti_net_connection_t* connection = nullptr;
  const tutti_net_v1_t& api = plugin_->api();
  const bool has_own_call = peer.is_for_gpu && plugin_->has_gpu_members() && api.listen_for_gpu != nullptr;
  const auto listen = has_own_call ? api.listen_for_gpu : api.listen;
  if (listen(plugin_->endpoint(), &route, &connection, handle.data(), &handle_bytes) != TUTTI_NET_OK) {
    throw plugin_->last_error();
  }
  peer.half_open = connection;
  handle.resize(std::min(handle_bytes, handle.size()));
  peer.unsent_handle = std::move(handle);
}

bool Transport::give_up_on(Peer& peer) {
  peer.is_settled = true;
  if (peer.half_open != nullptr && plugin_->api().disconnect(peer.half_open, 0) == TUTTI_NET_AGAIN) return false;
  peer.half_open = nullptr;
  return true;
}

bool Transport::try_disconnect(Multiplexer& multiplexer, int world_rank) noexcept {
  const std::lock_guard lock(mutex_);
  if (!multiplexer.disconnect(false)) return false;
  try {
    control_.note_unreachable(
        world_rank, {TUTTI_ERROR_NETWORK, "it did not take a failed call's data, so the connection was closed"});
  } catch (const std::exception&) {
    // Calls that need the peer then end at the timeout.
  }
  return true;
}

void Transport::drain(Duration patience) {
  Stopwatch stopwatch;
  for (bool all_closed = false; !all_closed;) {
    const Duration waited = stopwatch.lap();
    if (waited > 0ns) std::this_thread::sleep_for(std::min<Duration>(waited / 8, 10ms));
    const std::lock_guard lock(mutex_);
    is_closing_ = all_closed = true;
    for (auto& [key, peer] : peers_) {
      all_closed &= give_up_on(peer);
      all_closed &= peer.multiplexer->disconnect(waited < patience && !control_.departure_of(peer.world_rank));
    }
  }
}

bool Transport::takes(uint32_t memory_kind) const {
  return std::all_of(gpu_devices_.begin(), gpu_devices_.end(), [&](int device) {
    return (plugin_->devices()[static_cast<size_t>(device)].memory_kinds & memory_kind) != 0;
  });
}

tutti_net_memory_t* Transport::registration_of(const void* data, size_t bytes) {
  if (bytes < least_registered_bytes || plugin_->api().register_memory == nullptr) return nullptr;
  const std::optional<Region> region = MemoryRegistry::instance().find(data, bytes);
  if (!region) return nullptr;
  const std::optional<tutti_net_memory_t*> known = find_registration(region->id);
  return known ? *known : add_registration(*region, TUTTI_NET_MEMORY_HOST, -1, 0);
}

tutti_net_memory_t* Transport::registration_on_device(const Region& region, const ExportDmabuf& export_dmabuf) {
  if (const std::optional<tutti_net_memory_t*> known = find_registration(region.id)) return *known;
  const StandardDescriptorGuard guard;
  if (const auto dmabuf = takes(TUTTI_NET_MEMORY_DMABUF) ? export_dmabuf() : std::nullopt) {
    const Descriptor file(dmabuf->first);
    return add_registration(region, TUTTI_NET_MEMORY_DMABUF, file.get(), dmabuf->second);
  }
  return takes(TUTTI_NET_MEMORY_DEVICE) ? add_registration(region, TUTTI_NET_MEMORY_DEVICE, -1, 0) : nullptr;
}

std::optional<tutti_net_memory_t*> Transport::find_registration(uint64_t region_id) {
  const std::lock_guard lock(registrations_mutex_);
  const auto found = registrations_.find(region_id);
  return found == registrations_.end() ? std::nullopt : std::optional(found->second);
}

// Without the lock, since registering GPU memory may wait for a kernel, and that for a thread which needs the lock.
tutti_net_memory_t* Transport::add_registration(const Region& region, uint32_t kind, int file, uint64_t file_offset) {
  // Made first, so that nothing fails once the memory is registered.
  decltype(registrations_) made{{region.id, nullptr}};
  tutti_net_memory_t* memory = nullptr;
  const StandardDescriptorGuard guard;
  const tutti_net_v1_t& api = plugin_->api();
  const tutti_net_status_t status =
      kind != TUTTI_NET_MEMORY_HOST && plugin_->has_gpu_members() && api.register_for_gpu != nullptr
          ? api.register_for_gpu(plugin_->endpoint(), gpu_devices_.data(), static_cast<int>(gpu_devices_.size()),
                                 region.data, region.bytes, kind, file, file_offset, &memory)
          : api.register_memory(plugin_->endpoint(), region.data, region.bytes, kind, file, file_offset, &memory);
  if (status != TUTTI_NET_OK) {
    memory = nullptr;
    log_.write(Level::warn, Subsystem::net, "A buffer is used unregistered, which is slower: {}",
               plugin_->last_error().what());
  }
  made.begin()->second = memory;
  std::unique_lock lock(registrations_mutex_);
  tutti_net_memory_t* kept = registrations_.insert(made.extract(region.id)).position->second;
  lock.unlock();
  if (memory != nullptr && kept != memory) plugin_->api().deregister_memory(plugin_->endpoint(), memory);
  return kept;
}

void Transport::forget(uint64_t region_id) {
  std::unique_lock lock(registrations_mutex_);
  const auto node = registrations_.extract(region_id);
  lock.unlock();
  if (node && node.mapped() != nullptr) plugin_->api().deregister_memory(plugin_->endpoint(), node.mapped());
}

}  // namespace tutti::net
