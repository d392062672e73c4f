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

}  // namespace

Routes choose_routes(Enrolment& enrolment, const Roster& roster, const Settings& settings, const net::Plugin* plugin,
                     const Log& log) {
  int local_rank = 0;
  for (int rank = 0; rank < roster.own_rank; ++rank) local_rank += roster.is_local(rank) ? 1 : 0;
  topology::Home& home = topology::home_of_this_thread();
  Routes routes;
  const Answers positions = enrolment.together([&](Writer& writer) {
    std::vector<topology::NetDevice>& devices = routes.net_devices;
    for (const auto& device : plugin != nullptr ? plugin->devices() : std::span<const tutti_net_properties_t>())
      devices.push_back({device.pci_path == nullptr ? "" : device.pci_path, device.megabits_per_second});
    const std::shared_ptr<const topology::Topology> host = routes.host = load_topology(settings, devices, log);
    const std::vector<int> cpus = topology::allowed_cpus();
    const topology::Position position = topology::find_position(*host, local_rank, cpus, devices);
    home = topology::find_home(*host, position, cpus);
    if (!host->numa_nodes.empty() || devices.size() > 1) writer.put(position);
  });
  if (positions.variant_count() == 1 && positions[0].empty()) return routes;

  const Answers places = enrolment.together([&](Writer& writer) {
    std::vector<topology::Position> host;
    for (int rank = 0; rank < roster.size(); ++rank) {
      if (roster.is_local(rank))
        host.push_back(positions[rank].empty() ? topology::Position()
                                               : Reader(positions[rank]).get<topology::Position>());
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
    for (const int device : plugin != nullptr ? routes.devices : std::vector<int>())
      names.push_back(plugin->name_of(device));
    const std::optional<topology::BusId> gpu = host[local_rank].gpu;
    log.write(Level::info, Subsystem::init, "Topology: GPU {}; NUMA node {}; ring place {}; network devices: {}.",
              gpu ? to_text(*gpu) : "none", home.numa_node < 0 ? "any" : std::to_string(home.numa_node), place,
              names.empty() ? "none" : join(names));
  });
  for (int rank = 0; rank < places.size(); ++rank) routes.ring_places.push_back(Reader(places[rank]).get<int>());
  return routes;
}

}  // namespace tutti
