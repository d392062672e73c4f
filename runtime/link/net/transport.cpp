#include "link/net/transport.h"

#include <algorithm>
#include <thread>

namespace tutti::net {
namespace {

// On a connection that is up. A peer that is stopped sends none, and will find the messages in its plugin.
constexpr Duration longest_wait_for_acknowledgements = 1s;
constexpr Duration absorb_interval = 2ms;
constexpr size_t least_registered_bytes = 8 << 10;

class NetLink final : public Link {
 public:
  NetLink(Transport& transport, Multiplexer& multiplexer, ChannelId channel)
      : transport_(transport), multiplexer_(multiplexer), channel_(multiplexer.open(channel)) {}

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
    return transport_.try_abandon_by_force(multiplexer_, channel_, transfer);
  }

  void prepare_to_sleep(WakeSources& sources) override { multiplexer_.prepare_to_sleep(channel_, sources); }

 private:
  tutti_net_memory_t* registration_of(const Transfer& transfer, const void* data) const {
    return transfer.device_memory != nullptr ? transfer.device_memory
                                             : transport_.registration_of(data, transfer.bytes);
  }

  Transport& transport_;
  Multiplexer& multiplexer_;
  Multiplexer::Channel& channel_;
  tutti_net_memory_t* send_memory_ = nullptr;
  tutti_net_memory_t* receive_memory_ = nullptr;
};

void offer_addresses(const Plugin& plugin, const Roster& roster) {
  if (!has_rail_members(plugin.api()) || plugin.api().offer_addresses == nullptr || roster.host_names.size() == 1)
    return;
  std::vector<std::string> texts;
  for (const IpAddress& address : roster.addresses_of(roster.own_rank)) texts.push_back(address.text());
  std::vector<const char*> ips(texts.size());
  std::ranges::transform(texts, ips.begin(), [](const std::string& text) { return text.c_str(); });
  if (plugin.api().offer_addresses(plugin.endpoint(), ips.data(), static_cast<int>(ips.size())) != TUTTI_NET_OK)
    throw plugin.last_error();
}

}  // namespace

Transport::Transport(std::unique_ptr<Plugin> plugin, std::vector<int> devices, Control& control, const Roster& roster,
                     const Log& log)
    : plugin_(std::move(plugin)), devices_(std::move(devices)), surroundings_{*plugin_, control, roster, log} {
  offer_addresses(*plugin_, roster);
  control.subscribe(Topic::net_handle, [this](int from, Reader& body, Descriptor) {
    const std::lock_guard lock(mutex_);
    connector_of(from, body.get_flag()).hear_handle(body);
  });
  control.subscribe(Topic::net_refusal, [this](int from, Reader& body, Descriptor) {
    surroundings_.control.note_unreachable(from, get_error(body));
  });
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

Connector& Transport::connector_of(int world_rank, bool is_for_gpu) {
  if (const auto found = connectors_.find({world_rank, is_for_gpu}); found != connectors_.end()) return found->second;
  surroundings_.control.watch(world_rank);
  surroundings_.control.wake();
  return connectors_.try_emplace({world_rank, is_for_gpu}, surroundings_, world_rank, is_for_gpu).first->second;
}

void Transport::hear_question(int from, Question question, Reader& body) {
  const std::lock_guard lock(mutex_);
  Connector& connector = connector_of(from, body.get_flag());
  question == Question::reading ? connector.hear_answer(body) : connector.hear_question(body);
}

std::vector<Traffic> Transport::read_traffic() {
  const std::lock_guard lock(mutex_);
  std::vector<Traffic> all;
  for (auto& [key, connector] : connectors_) std::ranges::copy(connector.read_traffic(), std::back_inserter(all));
  return all;
}

std::unique_ptr<Link> Transport::open(int world_rank, ChannelId channel) {
  const std::lock_guard lock(mutex_);
  Multiplexer& multiplexer = connector_of(world_rank, lane_of(channel) == Lane::gpu).multiplexer();
  return std::make_unique<NetLink>(*this, multiplexer, channel);
}

void Transport::set_gpu_devices(std::vector<int> devices) {
  const std::lock_guard lock(mutex_);
  gpu_devices_ = std::move(devices);
  surroundings_.control.wake();
}

void Transport::discard(ChannelId channel) {
  const std::lock_guard lock(mutex_);
  for (auto& [key, connector] : connectors_) connector.multiplexer().discard(channel, false);
  absorb_until_ = Clock::now() + 2 * abandon_patience;
  surroundings_.control.wake();
}

void Transport::retire(ChannelId channel) {
  const std::lock_guard lock(mutex_);
  for (auto& [key, connector] : connectors_) connector.multiplexer().discard(channel, true);
}

Instant Transport::do_chores() {
  const std::lock_guard lock(mutex_);
  const Instant now = Clock::now();
  Instant next = Instant::max();
  if (is_closing_) return next;
  for (auto& [key, connector] : connectors_) {
    const std::vector<int>& devices = key.second ? gpu_devices_ : devices_;
    if (key.second && devices.empty()) continue;
    connector.notice_changes(devices, now);
    // For a plugin whose own threads accept connections.
    if (connector.is_setting_up()) reserve_standard_descriptors();
    next = std::min(next, connector.advance(devices, now));
    if (now < absorb_until_) connector.multiplexer().absorb();
  }
  return now < absorb_until_ ? std::min(next, now + absorb_interval) : next;
}

bool Transport::try_abandon_by_force(Multiplexer& multiplexer, Multiplexer::Channel& channel,
                                     const Transfer& transfer) noexcept {
  const std::lock_guard lock(mutex_);
  return multiplexer.try_abandon_by_force(channel, transfer);
}

void Transport::await_acknowledgements(Duration patience) {
  Stopwatch stopwatch;
  Duration all_up_since{};
  for (Duration waited{}; waited < std::min(patience, all_up_since + longest_wait_for_acknowledgements);
       waited = stopwatch.lap()) {
    std::unique_lock lock(mutex_);
    bool has_delivered = true;
    for (auto& [key, connector] : connectors_) {
      if (connector.has_delivered()) continue;
      has_delivered = false;
      if (connector.is_setting_up()) all_up_since = std::min(waited, patience_with_refusals);
    }
    if (has_delivered) break;
    lock.unlock();
    std::this_thread::sleep_for(std::clamp<Duration>(waited / 8, 50us, 10ms));
  }
  const std::lock_guard lock(mutex_);
  if (is_closing_) return;
  for (auto& [key, connector] : connectors_) connector.say_farewell();
}

void Transport::drain(Duration patience) {
  try {
    await_acknowledgements(patience);
  } catch (const std::exception&) {
    // Without memory the connections must close all the same.
  }
  Stopwatch stopwatch;
  for (bool all_closed = false; !all_closed;) {
    const Duration waited = stopwatch.lap();
    if (waited > 0ns) std::this_thread::sleep_for(std::min<Duration>(waited / 8, 10ms));
    const std::lock_guard lock(mutex_);
    is_closing_ = all_closed = true;
    for (auto& [key, connector] : connectors_) {
      all_closed &= connector.close_half_open();
      all_closed &=
          connector.multiplexer().disconnect(waited < patience && !surroundings_.control.departure_of(key.first));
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
  reserve_standard_descriptors();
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
  reserve_standard_descriptors();
  const tutti_net_v1_t& api = plugin_->api();
  const tutti_net_status_t status =
      kind != TUTTI_NET_MEMORY_HOST && plugin_->has_gpu_members() && api.register_for_gpu != nullptr
          ? api.register_for_gpu(plugin_->endpoint(), gpu_devices_.data(), static_cast<int>(gpu_devices_.size()),
                                 region.data, region.bytes, kind, file, file_offset, &memory)
          : api.register_memory(plugin_->endpoint(), region.data, region.bytes, kind, file, file_offset, &memory);
  if (status != TUTTI_NET_OK) {
    memory = nullptr;
    surroundings_.log.write(Level::warn, Subsystem::net, "A buffer is used unregistered, which is slower: {}",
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
