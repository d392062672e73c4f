#include "engine/gpu/peer_routes.h"

#include <algorithm>

#include "device/deferred_work.h"
#include "support/secret.h"

namespace tutti {

using kernels::gpu::proxy_route;
using kernels::gpu::undecided_route;

namespace {

constexpr Duration mapping_patience = 3s;

bool suit_peer_access(const topology::Topology& host, const char* pci_address, const char* other_pci_address) {
  const auto gpu = topology::parse_bus_id(pci_address), other = topology::parse_bus_id(other_pci_address);
  return !gpu || !other || topology::suits_peer_access(host, *gpu, *other);
}

}  // namespace

int gpu_domain_of(const Communicator& communicator, int member) {
  const Services& services = communicator.services();
  const int world_rank = communicator.group().world_rank_of(member);
  return services.gpu.settings().uses_peers_without_shm ? services.roster.of(world_rank).host
                                                        : services.mesh.shm_domain_of(world_rank);
}

std::vector<int> find_local_members(const Communicator& communicator) {
  const Membership& group = communicator.group();
  const int own_domain = gpu_domain_of(communicator, group.rank);
  std::vector<int> members;
  for (int rank = 0; rank < group.size(); ++rank) {
    const bool is_local =
        communicator.services().gpu.settings().uses_peers && gpu_domain_of(communicator, rank) == own_domain;
    if (is_local || rank == group.rank) members.push_back(rank);
  }
  return members;
}

PeerRoutes::PeerRoutes(Communicator& communicator, std::shared_ptr<GroupMemory> memory, GroupProxy& proxy)
    : proxy_(proxy), communicator_(&communicator), memory_(std::move(memory)) {
  uint16_t index = 0;
  for (const int member : find_local_members(communicator))
    (member == communicator.group().rank ? own_index_ : locals_[member].index) = index++;
}

kernels::gpu::Route PeerRoutes::route_to(int peer, bool is_for_transfers) {
  std::unique_lock lock(mutex_);
  used_.insert(peer);
  kernels::gpu::Route route{.inboxes = proxy_route, .peer = static_cast<uint32_t>(peer)};
  if (peer != communicator_->group().rank)
    route.cell = reinterpret_cast<uint8_t*>(proxy_.memory().cells_of(peer, is_for_transfers).for_kernel);
  const auto found = locals_.find(peer);
  if (found == locals_.end()) {
    proxy_.engage();
    return route;
  }
  const Local& local = found->second;
  route.inboxes = local.route;
  route.own_inbox = own_inbox_at(local);
  route.peer_inbox = local.index - (local.index > own_index_ ? 1 : 0);
  lock.unlock();
  if (route.inboxes == undecided_route) offer(peer);
  return route;
}

kernels::gpu::QueueView PeerRoutes::queue_view() const {
  const device::DeviceMemory* shared = memory_->shared();
  return {shared != nullptr ? reinterpret_cast<uint8_t*>(shared->data()) : nullptr, memory_->inboxes.layout,
          proxy_.memory().cell_bytes()};
}

std::vector<int> PeerRoutes::used_peers() const {
  const std::lock_guard lock(mutex_);
  return {used_.begin(), used_.end()};
}

std::vector<int> PeerRoutes::undecided_peers() const {
  const std::lock_guard lock(mutex_);
  std::vector<int> peers;
  for (const auto& [peer, local] : locals_) {
    if (local.route == undecided_route) peers.push_back(peer);
  }
  return peers;
}

bool PeerRoutes::are_settled() const {
  const std::lock_guard lock(mutex_);
  return std::none_of(locals_.begin(), locals_.end(),
                      [](const auto& entry) { return entry.second.route == undecided_route; });
}

void PeerRoutes::offer(int peer) {
  std::unique_lock lock(mutex_);
  if (communicator_ == nullptr || std::exchange(locals_.at(peer).has_offered, true)) return;
  const std::shared_ptr<GroupMemory> memory = memory_;
  lock.unlock();
  try {
    const device::Gpu& gpu = memory->device.gpu();
    RouteNote note{RouteNote::Say::offer, gpu.pci_address, memory->shared()->export_to_peer()};
    lock.lock();
    if (communicator_ != nullptr) tell(peer, std::move(note));
  } catch (...) {
    if (!lock.owns_lock()) lock.lock();
    // Without the offer, the peer would wait though this side has mapped it.
    if (Local& local = locals_.at(peer); local.route == undecided_route) local.is_mapped_here.reset();
    settle_here(peer, 0, Level::warn, current_error().what());
  }
}

void PeerRoutes::on_note(int peer, RouteNote note) {
  if (note.say == RouteNote::Say::hello) return proxy_.greet(peer);
  const std::lock_guard lock(mutex_);
  const auto found = locals_.find(peer);
  if (found == locals_.end()) return;
  Local& local = found->second;
  if (note.say != RouteNote::Say::offer) {
    local.is_mapped_there = note.say == RouteNote::Say::mapped;
    return decide(peer);
  }
  const device::Gpu& gpu = memory_->device.gpu();
  local.began_mapping = Clock::now();
  if (!suit_peer_access(*communicator_->services().mesh.routes().host, gpu.pci_address.data(), note.pci_address.data()))
    return settle_here(peer, 0, Level::info, "Only PCIe joins the two GPUs, through different CPUs.");
  device::later([routes = shared_from_this(), peer, offered = std::make_shared<RouteNote>(std::move(note))] {
    routes->offer(peer);
    routes->map(peer, *offered);
  });
}

void PeerRoutes::map(int peer, RouteNote& offered) {
  std::unique_lock lock(mutex_);
  if (communicator_ == nullptr) return;
  const std::shared_ptr<GroupMemory> memory = memory_;
  const uint16_t own_inbox = own_inbox_at(locals_.at(peer));
  lock.unlock();
  try {
    const uint64_t view = try_mapping(*memory, own_inbox, std::move(offered.inboxes));
    lock.lock();
    settle_here(peer, view, Level::warn,
                "A word that was written to its GPU did not arrive. Check the IOMMU, and ACS on the PCIe switches.");
  } catch (...) {
    if (!lock.owns_lock()) lock.lock();
    settle_here(peer, 0, Level::info, current_error().what());
  }
}

// Some machines report peer access that loses what is written.
uint64_t PeerRoutes::try_mapping(GroupMemory& memory, uint16_t own_inbox, device::Export inboxes) const {
  const auto mapping = std::make_shared<device::PeerMemory>(memory.device, std::move(inboxes));
  std::byte* word =
      mapping->data() + kernels::gpu::InboxLayout::queue_offset(own_inbox, 0) + offsetof(kernels::gpu::Queue, probe);
  const uint64_t written = random_value<uint64_t>() | 1;
  uint64_t found = 0;
  memory.device.transfer(word, &written, sizeof written);
  memory.device.transfer(&found, word, sizeof found);
  if (found != written) return 0;
  memory.keep(mapping);
  return reinterpret_cast<uint64_t>(mapping->data());
}

void PeerRoutes::give_up_overdue() {
  const std::lock_guard lock(mutex_);
  for (const auto& [peer, local] : locals_) {
    if (local.is_mapped_here || !local.began_mapping || Clock::now() - *local.began_mapping < mapping_patience)
      continue;
    settle_here(peer, 0, Level::warn,
                "The GPU runtime did not map its memory while a kernel waited. Call tutti_group_prepare before the "
                "first send or receive.");
  }
}

void PeerRoutes::settle_here(int peer, uint64_t view, Level level, std::string_view problem) {
  Local& local = locals_.at(peer);
  if (communicator_ == nullptr || local.is_mapped_here) return;
  tell(peer, {view != 0 ? RouteNote::Say::mapped : RouteNote::Say::unmapped});
  local.is_mapped_here = view != 0;
  local.view = view;
  decide(peer);
  if (view != 0) return;
  communicator_->services().log.write(level, Subsystem::device,
                                      "In group \"{}\", GPU calls reach rank {} through host memory. {}",
                                      communicator_->group().name, peer, problem);
}

void PeerRoutes::decide(int peer) {
  Local& local = locals_.at(peer);
  const bool has_failed = local.is_mapped_here == false || local.is_mapped_there == false;
  if (local.route != undecided_route || !(has_failed || (local.is_mapped_here && local.is_mapped_there))) return;
  if (has_failed) proxy_.engage();
  local.route = has_failed ? proxy_route : local.view;
  device::publish(memory_->page_of(peer).route, local.route);
}

void PeerRoutes::tell(int peer, RouteNote note) const {
  const Membership& group = communicator_->group();
  communicator_->services().gpu.tell(group.world_rank_of(peer), group.id, std::move(note));
}

void PeerRoutes::close() {
  const std::lock_guard lock(mutex_);
  communicator_ = nullptr;
  memory_.reset();
}

}  // namespace tutti
