#include "engine/gpu/rank_gpu.h"

#include "support/text.h"

namespace tutti {
namespace {

// A kernel cannot wake the host, so this is how long it may take to notice a fault or an abort.
constexpr Duration look_interval = 10ms;

}  // namespace

RankGpu::RankGpu(Control& control, Mesh& mesh, const Settings& settings, const Log& log, bool has_spare_core)
    : control_(control),
      mesh_(mesh),
      log_(log),
      settings_{.uses_peers = settings.flag("TUTTI_GPU_PEERS"),
                .uses_peers_without_shm = settings.flag("TUTTI_GPU_PEERS") && settings.text("TUTTI_SHM") == "gpu",
                .uses_network = settings.flag("TUTTI_GPU_NET"),
                .has_net_speed = settings.find("TUTTI_NET_MBPS") != nullptr,
                .most_blocks = static_cast<uint32_t>(settings.number("TUTTI_GPU_BLOCKS"))},
      views_(control, log),
      proxy_thread_(has_spare_core) {
  control.subscribe(Topic::gpu_position, [this](int from, Reader& body, Descriptor) {
    const std::lock_guard lock(mutex_);
    if (const auto found = listeners_.find(body.get<uint64_t>()); found != listeners_.end())
      found->second->on_position(from, body);
  });
  control.subscribe(Topic::gpu_route, [this](int from, Reader& body, Descriptor descriptor) {
    on_route_note(from, body, std::move(descriptor));
  });
  control.add_chore([this](std::vector<pollfd>&) { return do_chores(); });
  ++ranks_in_process_;
}

void RankGpu::bind(const device::Device& device) {
  std::call_once(is_bound_, [&] {
    take_seat(device);
    views_.start_mapping(device_.emplace(device));
  });
  if (device_ && device_ != device) {
    fail(TUTTI_ERROR_ARGUMENT, "the stream is on {}, but this rank works on {}. Give each GPU a rank of its own.",
         device.name(), device_->name());
  }
}

// Init could only guess the GPU, from the rank's number.
void RankGpu::take_seat(const device::Device& device) {
  const Routes& routes = mesh_.routes();
  if (const auto gpu = topology::parse_bus_id(device.gpu().pci_address.data()))
    seat_ = topology::find_gpu_seat(*routes.host, *gpu, routes.net_devices);
  net::Transport* transport = mesh_.network();
  if (transport == nullptr) return;
  if (seat_.devices.empty()) seat_.devices = routes.devices;
  std::vector<std::string> names;
  for (const int index : seat_.devices) {
    const char* name = transport->plugin().devices()[index].name;
    names.push_back(name == nullptr ? std::to_string(index) : name);
  }
  log_.write(Level::info, Subsystem::device, "{} uses the network devices: {}.", device.name(), join(names));
  transport->set_gpu_devices(seat_.devices);
}

void RankGpu::tell(int world_rank, uint64_t group_id, RouteNote note) {
  Writer body;
  body.put(group_id).put(note.say).put(note.pci_address);
  body.put(note.inboxes.share).put(note.inboxes.is_virtual);
  control_.post(world_rank, Topic::gpu_route, body, std::move(note.inboxes.descriptor));
}

void RankGpu::on_route_note(int world_rank, Reader& body, Descriptor descriptor) {
  const auto group_id = body.get<uint64_t>();
  RouteNote note{body.get<RouteNote::Say>(),
                 body.get<decltype(note.pci_address)>(),
                 {body.get<device::Share>(), body.get_flag(), std::move(descriptor)}};
  note.pci_address.back() = 0;
  const std::lock_guard lock(mutex_);
  if (const auto found = listeners_.find(group_id); found != listeners_.end()) {
    found->second->on_route_note(world_rank, std::move(note));
  } else if (!forgotten_.contains(group_id)) {
    early_notes_.emplace(group_id, std::pair(world_rank, std::move(note)));
  }
}

void RankGpu::add(uint64_t group_id, Listener& listener) {
  const std::lock_guard lock(mutex_);
  listeners_[group_id] = &listener;
  for (auto [note, end] = early_notes_.equal_range(group_id); note != end; note = early_notes_.erase(note))
    listener.on_route_note(note->second.first, std::move(note->second.second));
  control_.wake();
}

void RankGpu::remove(uint64_t group_id) {
  const std::lock_guard lock(mutex_);
  listeners_.erase(group_id);
}

void RankGpu::count_calls(uint64_t group_id) {
  const std::lock_guard lock(mutex_);
  if (const auto found = listeners_.find(group_id); found != listeners_.end()) found->second->count_calls();
}

void RankGpu::forget(uint64_t group_id) noexcept {
  const std::lock_guard lock(mutex_);
  early_notes_.erase(group_id);
  forgotten_.add(group_id);
}

Instant RankGpu::do_chores() {
  const std::lock_guard lock(mutex_);
  if (listeners_.empty()) return Instant::max();
  if (const Instant now = Clock::now(); now >= next_look_) {
    for (const auto& [id, listener] : listeners_) listener->look();
    next_look_ = now + look_interval;
  }
  return next_look_;
}

}  // namespace tutti
