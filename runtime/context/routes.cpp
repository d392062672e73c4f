#include "context/routes.h"

#include <algorithm>
#include <set>

#include "support/text.h"
#include "topology/placement.h"

namespace tutti {
namespace {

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
  writer.put(position.numa_node).put_list(position.nearest_devices).put_list(position.cables);
  writer.put_flag(position.gpu.has_value()).put(position.gpu.value_or(topology::BusId{}));
  writer.put(static_cast<uint32_t>(position.speed_to_gpu.size()));
  for (const auto& [gpu, speed] : position.speed_to_gpu) writer.put(gpu).put(speed);
}

topology::Position get_position(Reader reader) {
  topology::Position position{.numa_node = reader.get<int>(),
                              .nearest_devices = reader.get_list<int>(),
                              .cables = reader.get_list<topology::BusId>()};
  const bool has_gpu = reader.get_flag();
  if (const auto gpu = reader.get<topology::BusId>(); has_gpu) position.gpu = gpu;
  for (auto count = reader.get<uint32_t>(); count > 0; --count) {
    const auto gpu = reader.get<topology::BusId>();
    position.speed_to_gpu[gpu] = reader.get<int>();
  }
  return position;
}

}  // namespace

Routes choose_routes(Enrolment& enrolment, const Roster& roster, const Settings& settings, const net::Plugin* plugin,
                     const Log& log) {
  int local_rank = 0;
  for (int rank = 0; rank < roster.own_rank; ++rank) local_rank += roster.is_local(rank) ? 1 : 0;
  topology::Home& home = topology::home_of_this_thread();
  const Answers positions = enrolment.together([&](Writer& writer) {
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
  if (positions.variant_count() == 1 && positions[0].empty()) return routes;

  const Answers places = enrolment.together([&](Writer& writer) {
    std::vector<topology::Position> host;
    for (int rank = 0; rank < roster.size(); ++rank) {
      if (roster.is_local(rank))
        host.push_back(positions[rank].empty() ? topology::Position() : get_position(Reader(positions[rank])));
    }
    routes.devices = topology::choose_devices(host, local_rank);
    std::set<int> used;
    for (size_t other = 0; other < host.size(); ++other) {
      for (const int device : topology::choose_devices(host, static_cast<int>(other))) used.insert(device);
    }
    // Ranks of one host may have been given different lists of adapters.
    std::erase_if(used, [&](int device) { return plugin == nullptr || device >= std::ssize(plugin->devices()); });
    routes.host_devices.assign(used.begin(), used.end());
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
  for (int rank = 0; rank < places.size(); ++rank) routes.ring_places.push_back(Reader(places[rank]).get<int>());
  return routes;
}

}  // namespace tutti
