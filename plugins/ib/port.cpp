#include "port.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <span>

#include "diagnosis.h"
#include "wire.h"

namespace tutti::ib {
namespace {

uint64_t megabits_per_second(const ibv_device& device, int number, const ibv_port_attr& port) {
  // XDR does not fit active_speed, and older libibverbs lack active_speed_ex. The file reads "800 Gb/sec (4X XDR)".
  std::ifstream rate(std::string(device.ibdev_path) + "/ports/" + std::to_string(number) + "/rate");
  rate.imbue(std::locale::classic());
  if (double gigabits = 0; rate >> gigabits && gigabits > 0) return static_cast<uint64_t>(gigabits * 1000);
  // Both codes are single bits, which index these tables.
  constexpr uint64_t lane_megabits[] = {2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
  constexpr uint64_t lanes[] = {1, 4, 8, 12, 2, 0, 0, 0};
  if (port.active_speed == 0 || port.active_width == 0) return 0;
  return lane_megabits[__builtin_ctz(port.active_speed)] * lanes[__builtin_ctz(port.active_width)];
}

std::string pci_path_of(const ibv_device& device) {
  char path[PATH_MAX];
  return realpath((std::string(device.ibdev_path) + "/device").c_str(), path) ? path : "";
}

// In the order of the PCI bus, and among all adapters: names and usable ports differ more between hosts.
uint32_t place_of(const ibv_device& device, std::span<ibv_device* const> all) {
  const auto key = [](const ibv_device& one) { return std::pair(pci_path_of(one), std::string(one.name)); };
  return std::count_if(all.begin(), all.end(), [&, own = key(device)](auto* other) { return key(*other) < own; });
}

Owned<ibv_context> open_adapter(ibv_device* device, ibv_device_attr& limits) {
  if (device->transport_type != IBV_TRANSPORT_IB) throw Failure("it is neither InfiniBand nor RoCE");
  Owned<ibv_context> context(ibv_open_device(device));
  if (!context) throw Failure("it cannot be opened: " + explain_errno(errno));
  if (const int error = ibv_query_device(context.get(), &limits)) {
    throw Failure("it cannot be queried: " + explain_errno(error));
  }
  return context;
}

// Collects the usable ports, and why the others are not.
class Survey {
 public:
  Survey(const tutti_net_host_t& host, const Settings& settings) : host_(host), settings_(settings) {}

  void visit(ibv_device* device, uint32_t place) {
    const std::string adapter = device->name;
    ibv_device_attr limits{};
    try {
      open_adapter(device, limits);
    } catch (const Failure& failure) {
      return pass_over(adapter, failure.what());
    }
    for (int number = 1; number <= limits.phys_port_cnt; ++number) {
      try {
        if (!settings_.filter.admits(adapter, number)) throw Failure("TUTTI_IB_HCA leaves it out");
        const uint32_t rail = settings_.filter.rail_of(adapter, number).value_or(place << 8 | number);
        ports_.push_back(std::make_unique<Port>(device, number, rail, settings_));
      } catch (const Failure& failure) {
        pass_over(adapter + ":" + std::to_string(number), failure.what());
      }
    }
  }

  // Every Ethernet port that is up has link-local entries, even one that nobody has configured.
  void drop_unconfigured_ethernet() {
    const auto is_routable = [](const auto& port) { return port->gid().is_routable; };
    if (settings_.gid_index || std::none_of(ports_.begin(), ports_.end(), is_routable)) return;
    std::erase_if(ports_, [&](const auto& port) {
      if (is_routable(port) || port->gid().fabric == Fabric::infiniband) return false;
      pass_over(port->name(), "it has no routable GID, and other ports have");
      return true;
    });
  }

  Ports finish() {
    if (ports_.empty()) throw Failure("no RDMA port is usable" + reasons_);
    for (const auto& port : ports_) {
      plugin::note(host_, "Using " + port->name() + ": " + port->gid().text() + ", MTU " +
                              std::to_string(bytes_of(port->mtu())) + ".");
    }
    return std::move(ports_);
  }

 private:
  void pass_over(const std::string& name, const std::string& reason) {
    reasons_ += ". " + name + ": " + reason;
    plugin::note(host_, "Passing over " + name + ": " + reason + ".");
  }

  const tutti_net_host_t& host_;
  const Settings& settings_;
  Ports ports_;
  std::string reasons_;
};

}  // namespace

Port::Port(ibv_device* device, int number, uint32_t rail, const Settings& settings)
    : name_(std::string(device->name) + ":" + std::to_string(number)),
      pci_path_(pci_path_of(*device)),
      number_(number),
      rail_(rail) {
  ibv_device_attr limits{};
  context_ = open_adapter(device, limits);
  model_ = {limits.vendor_id, limits.vendor_part_id};
  if (limits.max_qp_wr < control_receives || limits.max_cqe < completions_for(settings.queue_pairs)) {
    throw Failure("its queues are too short, at " + std::to_string(limits.max_qp_wr) + " requests and " +
                  std::to_string(limits.max_cqe) + " completions");
  }
  if (const int error = ibv_query_port(context(), number_, &attributes_)) {
    throw Failure("it cannot be queried: " + explain_errno(error));
  }
  if (attributes_.state == IBV_PORT_INIT) throw Failure("it waits for a subnet manager");
  if (attributes_.state != IBV_PORT_ACTIVE) throw Failure("it is down");
  if (attributes_.max_msg_sz < max_record_bytes) throw Failure("its largest message is too short");
  gid_ = choose_gid(context(), number, attributes_, settings.gid_index);
  subnet_bits_ = gid_.subnet_bits();
  megabits_per_second_ = megabits_per_second(*device, number, attributes_);
  mtu_ = std::min(attributes_.active_mtu, settings.most_mtu);
  domain_ = own(ibv_alloc_pd(context()), "make a protection domain");
  memory_kinds_ = find_memory_kinds();
  if (fcntl(context_->async_fd, F_SETFL, O_NONBLOCK) != 0) check(errno, "watch for events");
}

uint32_t Port::find_memory_kinds() const {
  uint32_t kinds = TUTTI_NET_MEMORY_HOST;
  // Software adapters have no PCI device, and cannot reach a GPU.
  if (pci_path_.empty()) return kinds;
  for (const char* sign : {"/sys/module/nvidia_peermem", "/sys/kernel/mm/memory_peers/nv_mem",
                           "/sys/kernel/mm/memory_peers/nv_mem_nc", "/sys/kernel/mm/memory_peers/amdkfd"}) {
    if (access(sign, F_OK) == 0) kinds |= TUTTI_NET_MEMORY_DEVICE;
  }
  // No query tells of dma-buf, but only a driver that has it gets as far as faulting the arguments.
  const Owned<ibv_mr> trial(ibv_reg_dmabuf_mr(domain(), 0, 0, 0, -1, 0));
  if (trial || (errno != EOPNOTSUPP && errno != EPROTONOSUPPORT)) kinds |= TUTTI_NET_MEMORY_DMABUF;
  return kinds;
}

tutti_net_properties_t Port::properties() const {
  return {.name = name_.c_str(),
          .pci_path = pci_path_.empty() ? nullptr : pci_path_.c_str(),
          .megabits_per_second = megabits_per_second_,
          .latency_ns = 2000,  // Typical of one switch. Verbs does not tell.
          .memory_kinds = memory_kinds_,
          .max_requests = most_requests,
          .max_message_bytes = most_message_bytes,
          .slice_bytes = best_slice_bytes};
}

bool Port::is_as_good_as(const Port& nearest) const {
  return gid_.fabric == nearest.gid_.fabric && megabits_per_second_ >= nearest.megabits_per_second_;
}

bool Port::can_stand_in_for(const Port& nearest) const {
  if (has_failed() || (nearest.memory_kinds_ & ~memory_kinds_) != 0) return false;
  return is_as_good_as(nearest) || (gid_.fabric == nearest.gid_.fabric && model_ == nearest.model_);
}

void Port::read_events() {
  // Destroying a queue waits until its events are acknowledged, so its context lives until then.
  for (ibv_async_event event; ibv_get_async_event(context(), &event) == 0; ibv_ack_async_event(&event)) {
    void* fault = nullptr;
    switch (event.event_type) {
      case IBV_EVENT_DEVICE_FATAL:
        has_failed_.store(true, std::memory_order_relaxed);
        break;
      case IBV_EVENT_PORT_ERR:
        if (event.element.port_num != number_) break;
        times_down_.fetch_add(1, std::memory_order_relaxed);
        is_down_.store(true, std::memory_order_relaxed);
        break;
      case IBV_EVENT_PORT_ACTIVE:
        if (event.element.port_num == number_) is_down_.store(false, std::memory_order_relaxed);
        break;
      case IBV_EVENT_CQ_ERR:
        fault = event.element.cq->cq_context;
        break;
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR:
        fault = event.element.qp->qp_context;
        break;
      default:
        break;
    }
    if (fault) static_cast<QueueFault*>(fault)->store(event.event_type, std::memory_order_relaxed);
  }
}

bool Port::is_active() const {
  ibv_port_attr now{};
  return ibv_query_port(context(), number_, &now) == 0 && now.state == IBV_PORT_ACTIVE;
}

void Port::require_adapter() const {
  if (!has_failed()) return;
  throw Failure("the adapter of " + name_ + " has failed. See dmesg, or leave it out with TUTTI_IB_HCA");
}

void Port::check(int error, const char* action) const {
  if (error == 0) return;
  const std::string sentence = name_ + ": cannot " + action + ": " + explain_errno(error);
  if (error == ETIMEDOUT) throw TimedOut(sentence);
  throw Failure(sentence);
}

Port& port_at(const Ports& ports, int device) {
  if (static_cast<size_t>(device) >= ports.size()) throw Failure("there is no device " + std::to_string(device));
  return *ports[device];
}

Ports open_ports(const tutti_net_host_t& host, const Settings& settings) {
  int count = 0;
  const Owned<ibv_device*> devices(ibv_get_device_list(&count));
  if (!devices && errno != ENOSYS) throw Failure("cannot list the RDMA adapters: " + explain_errno(errno));
  if (!devices || count == 0) {
    throw Failure("this host has no RDMA adapter, or lacks its driver (ibverbs-providers) or /dev/infiniband");
  }
  // Before Linux 5.12 a fork would take registered pages from under the adapter.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init() != 0) {
    plugin::note(host, "Forking is unsafe on this kernel; set RDMAV_FORK_SAFE=1 if ranks fork.");
  }
  Survey survey(host, settings);
  const std::span all(devices.get(), count);
  for (ibv_device* device : all) survey.visit(device, place_of(*device, all));
  survey.drop_unconfigured_ethernet();
  return survey.finish();
}

}  // namespace tutti::ib
