#include "group/context.h"

#include <unistd.h>

#include <algorithm>

#include "group/enrolment.h"
#include "support/text.h"
#include "topology/placement.h"

namespace tutti {
namespace {

// After a failure a peer may be stopped or cut off, and never take what is left. Healthy groups' data still gets time.
constexpr Duration data_patience_after_failure = 10s;
constexpr Duration control_patience_after_failure = 1s;

// Empty where nothing depends on it.
std::shared_ptr<const topology::Topology> load_topology(const Settings& settings,
                                                        std::span<const topology::NetDevice> devices, const Log& log) {
  const std::string file = settings.text("TUTTI_TOPOLOGY_FILE");
  const auto is_on_pci = [](const topology::NetDevice& device) { return !device.pci_path.empty(); };
  const bool has_adapters = devices.size() > 1 && std::any_of(devices.begin(), devices.end(), is_on_pci);
  if (file.empty() && !has_adapters && !topology::has_choices("")) return std::make_shared<topology::Topology>();
  std::shared_ptr<const topology::Topology> host = topology::discover_once(file, settings.flag("TUTTI_ROCM_SMI"));
  const bool was_asked_for = !file.empty() || settings.flag("TUTTI_ROCM_SMI");
  for (const std::string& problem : host->problems)
    log.write(was_asked_for ? Level::warn : Level::info, Subsystem::init, "{}", problem);
  return host;
}

void put_position(Writer& writer, const topology::Position& position) {
  writer.put(position.numa_node).put_list(position.nearest_devices).put_list(position.wires);
  writer.put_flag(position.gpu.has_value()).put(position.gpu.value_or(topology::BusId{}));
  writer.put(static_cast<uint32_t>(position.speed_to_gpu.size()));
  for (const auto& [gpu, speed] : position.speed_to_gpu) writer.put(gpu).put(speed);
}

topology::Position get_position(Reader reader) {
  topology::Position position{.numa_node = reader.get<int>(),
                              .nearest_devices = reader.get_list<int>(),
                              .wires = reader.get_list<topology::BusId>()};
  const bool has_gpu = reader.get_flag();
  if (const auto gpu = reader.get<topology::BusId>(); has_gpu) position.gpu = gpu;
  for (auto count = reader.get<uint32_t>(); count > 0; --count) {
    const auto gpu = reader.get<topology::BusId>();
    position.speed_to_gpu[gpu] = reader.get<int>();
  }
  return position;
}

// Also sets the calling thread's home. Ring places are gathered, so ranks agree on them whatever each has detected.
Routes choose_routes(Enrolment& enrolment, const Roster& roster, const Settings& settings, const net::Plugin* plugin,
                     const Log& log) {
  int local_rank = 0;
  for (int rank = 0; rank < roster.own_rank; ++rank) local_rank += roster.is_local(rank) ? 1 : 0;
  topology::Home& home = topology::home_of_this_thread();
  const std::vector<std::string> positions = enrolment.together([&](Writer& writer) {
    std::vector<topology::NetDevice> devices;
    for (const auto& device : plugin != nullptr ? plugin->devices() : std::span<const tutti_net_properties_t>())
      devices.push_back({device.pci_path == nullptr ? "" : device.pci_path, device.megabits_per_second});
    const std::shared_ptr<const topology::Topology> host = load_topology(settings, devices, log);
    const std::vector<int> cpus = topology::allowed_cpus();
    const topology::Position position = topology::find_position(*host, local_rank, cpus, devices);
    home = topology::find_home(*host, position, cpus);
    if (!host->numa_nodes.empty() || devices.size() > 1) put_position(writer, position);
  });
  Routes routes;
  if (std::all_of(positions.begin(), positions.end(), [](const std::string& text) { return text.empty(); }))
    return routes;

  const std::vector<std::string> places = enrolment.together([&](Writer& writer) {
    std::vector<topology::Position> host;
    for (int rank = 0; rank < roster.size(); ++rank) {
      if (roster.is_local(rank))
        host.push_back(positions[rank].empty() ? topology::Position() : get_position(Reader(positions[rank])));
    }
    routes.devices = topology::choose_devices(host, local_rank);
    const int place = topology::choose_ring_places(host)[local_rank];
    writer.put(place);
    std::vector<std::string> names;
    for (const int device : plugin != nullptr ? routes.devices : std::vector<int>()) {
      const char* name = plugin->devices()[device].name;
      names.push_back(name == nullptr ? std::to_string(device) : name);
    }
    const std::optional<topology::BusId> gpu = host[local_rank].gpu;
    log.write(Level::info, Subsystem::init, "Topology: GPU {}; NUMA node {}; ring place {}; network devices: {}.",
              gpu ? to_text(*gpu) : "none", home.numa_node < 0 ? "any" : std::to_string(home.numa_node), place,
              names.empty() ? "none" : join(names));
  });
  for (const std::string& place : places) routes.ring_places.push_back(Reader(place).get<int>());
  return routes;
}

}  // namespace

Context::Context(const tutti_config_t& config)
    : settings_(environ, config.settings), bootstrap_(start_bootstrap(config, settings_)) {
  try {
    enrol();
  } catch (...) {
    // The control thread calls into members that unwinding is about to destroy.
    if (control_) control_->stop({});
    bootstrap_->end_gathers();
    throw;
  }
  bootstrap_->end_gathers();
}

void Context::enrol() {
  Enrolment enrolment(*bootstrap_, settings_, roster_);
  enrolment.introduce();
  enrolment.together([&](Writer&) {
    log_ = std::make_unique<Log>(settings_, roster_.own_rank);
    for (const std::string& warning : settings_.warnings()) log_->write(Level::warn, Subsystem::init, "{}", warning);
  });
  enrolment.find_hosts();
  enrolment.publish_addresses();
  std::unique_ptr<net::Plugin> plugin = enrolment.choose_plugin(*log_);
  start_services(enrolment, std::move(plugin));
  log_->write(Level::info, Subsystem::init,
              "Tutti {}: rank {} of {} on {} host(s), started by {}; {} kernels; {:.2g} rank(s) per core.",
              TUTTI_VERSION, roster_.own_rank, roster_.size(), roster_.host_names.size(), bootstrap_->name(),
              kernels::simd_target(), enrolment.own_ranks_per_core());
}

void Context::start_services(Enrolment& enrolment, std::unique_ptr<net::Plugin> plugin) {
  Routes routes = choose_routes(enrolment, roster_, settings_, plugin.get(), *log_);
  enrolment.together([&](Writer&) {
    // The shared segment is first touched here, and the control thread inherits the CPUs and the memory policy.
    const topology::AtHome at_home;
    control_ = std::make_unique<Control>(roster_, enrolment.take_listeners(), *log_);
    mesh_ = std::make_unique<Mesh>(roster_, *control_, std::move(plugin), settings_, *log_, std::move(routes));
    health_ = std::make_unique<Health>(*control_, *mesh_, *log_);
    services_.reset(new Services{
        .log = *log_,
        .roster = roster_,
        .control = *control_,
        .mesh = *mesh_,
        .health = *health_,
        .machine = {.ranks_per_core = std::max(enrolment.most_ranks_per_core(), 1.0)},
        .forced_algorithm = plan::parse_algorithm(settings_.text("TUTTI_ALGO")),
        .reproducible = settings_.flag("TUTTI_REPRODUCIBLE"),
        .timeout = settings_.duration("TUTTI_TIMEOUT"),
        .caller_may_spin = enrolment.own_ranks_per_core() <= 1,
        .helper_may_spin = enrolment.own_ranks_per_core() <= 0.5,
    });
    if (const topology::Home& home = topology::home_of_this_thread(); home.numa_node >= 0) {
      // The pool lends this buffer to every call that runs alone.
      topology::keep_at_home(home, services_->scratch.borrow().get(), services_->scratch.buffer_bytes());
    }
    groups_ = std::make_unique<Groups>(*services_);
    control_->start();
  });
}

Context::~Context() {
  groups_->destroy_all();
  const Duration timeout = services_->timeout;
  const bool has_failed = health_->has_seen_failure();
  mesh_->drain(has_failed ? std::min(timeout, data_patience_after_failure) : timeout);
  control_->stop(has_failed ? control_patience_after_failure : timeout);
  if (control_->has_lost_a_rank()) bootstrap_->note_lost_rank();
}

}  // namespace tutti
