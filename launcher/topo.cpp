// `tutti topo`: this host's GPUs, adapters and NUMA nodes, and what joins them.
#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "command_line.h"
#include "support/environment.h"
#include "support/json.h"
#include "support/text.h"
#include "topology/topology.h"

namespace tutti::launcher {
namespace {

using namespace topology;
using Json = nlohmann::ordered_json;
using Rows = std::vector<std::vector<std::string>>;

// Rises when a field changes its meaning or goes away.
constexpr int json_format_version = 1;

constexpr const char* legend =
    R"(NVn, XGMIn: n links; /2: two hops, as through an NVSwitch. The rest is PCIe, with the nearest part in common:
SWITCH, BRIDGE (the host bridge), NODE (the NUMA node), PACKAGE or HOST.
)";

// A row of the matrix.
struct Device {
  std::string name;
  BusId bus_id;
  Place place;
  int gpu = -1;  // The index into Topology::gpus, for a GPU.
  const Adapter* adapter = nullptr;
};

std::vector<Device> list_devices(const Topology& host) {
  std::vector<Device> devices;
  for (const int gpu : host.visible_gpus) {
    const BusId id = host.gpus[gpu].bus_id;
    devices.push_back({fmt::format("GPU{}", devices.size()), id, host.place_of(id), gpu});
  }
  for (const Adapter& adapter : host.adapters)
    devices.push_back({printable(adapter.name), adapter.bus_id, host.place_of(adapter.bus_id), -1, &adapter});
  return devices;
}

const char* name_of(Vendor vendor) { return vendor == Vendor::nvidia ? "nvidia" : "amd"; }

const char* name_of(LinkType type) {
  constexpr const char* names[] = {"pcie", "xgmi", "nvlink"};
  return names[static_cast<int>(type)];
}

// Null unless NVLink or XGMI joins the two.
const GpuLink* gpu_link(const Topology& host, const Device& a, const Device& b) {
  if (a.gpu < 0 || b.gpu < 0 || host.links[a.gpu][b.gpu].type == LinkType::pcie) return nullptr;
  return &host.links[a.gpu][b.gpu];
}

std::string cell(const Topology& host, const Device& a, const Device& b) {
  if (&a == &b) return "-";
  if (const GpuLink* link = gpu_link(host, a, b))
    return fmt::format("{}{}{}", link->type == LinkType::nvlink ? "NV" : "XGMI", link->count,
                       link->hops > 1 ? "/2" : "");
  constexpr const char* names[] = {"HOST", "PACKAGE", "NODE", "BRIDGE", "SWITCH"};
  return names[std::min<int>(nearness(a.place, b.place), same_switch)];
}

std::string align(const Rows& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) text += fmt::format("{:<{}}  ", row[i], widths[i]);
    text.erase(text.find_last_not_of(' ') + 1).push_back('\n');
  }
  return text;
}

std::string describe(const Topology& host, const Device& device) {
  if (device.adapter == nullptr)
    return fmt::format("{} GPU, from {}", name_of(host.gpus[device.gpu].vendor), host.gpu_source);
  const Adapter& adapter = *device.adapter;
  std::string text = adapter.has_rdma ? "RDMA" : "IP";
  if (adapter.megabits_per_second != 0) text += fmt::format(", {:g} Gb/s", adapter.megabits_per_second / 1000.0);
  if (adapter.is_virtual) text += ", virtual function";
  if (adapter.physical_function) text += " of " + to_text(*adapter.physical_function);
  return text;
}

Json or_null(int number) { return number < 0 ? Json() : Json(number); }

Json to_json(const Topology& host, const Device& device) {
  Json json;
  json["name"] = device.name;
  json["bus_id"] = to_text(device.bus_id);
  json["numa_node"] = or_null(device.place.numa_node);
  json["bridges"] = device.place.bridges;
  if (const Adapter* adapter = device.adapter) {
    json["pci_path"] = adapter->pci_path;
    json["megabits_per_second"] = adapter->megabits_per_second;
    json["rdma"] = adapter->has_rdma;
    json["card"] = to_text(adapter->card());
    json["virtual"] = adapter->is_virtual;
    json["physical_function"] = adapter->physical_function ? Json(to_text(*adapter->physical_function)) : Json();
  } else {
    json["vendor"] = name_of(host.gpus[device.gpu].vendor);
    json["uuid"] = host.gpus[device.gpu].uuid;
  }
  return json;
}

// A name for Graphviz, which quotes as JSON does.
std::string quote(const std::string& text) { return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string topo_table(const Topology& host) {
  const std::vector<Device> devices = list_devices(host);
  Rows nodes{{"NUMA node", "CPUs"}}, list{{"Device", "Bus id", "NUMA node", "Kind"}}, matrix{{""}};
  for (const NumaNode& node : host.numa_nodes) nodes.push_back({std::to_string(node.id), format_ranges(node.cpus)});
  if (devices.empty()) return align(nodes) + "\nNo GPU is visible, and no network adapter is on the PCI bus.\n";
  for (const Device& device : devices) {
    const int node = device.place.numa_node;
    list.push_back(
        {device.name, to_text(device.bus_id), node < 0 ? "?" : std::to_string(node), describe(host, device)});
    matrix[0].push_back(device.name);
    matrix.push_back({device.name});
    for (const Device& other : devices) matrix.back().push_back(cell(host, device, other));
  }
  return fmt::format("{}\n{}\n{}\n{}", align(nodes), align(list), align(matrix), legend);
}

std::string topo_json(const Topology& host) {
  Json json;
  json["format_version"] = json_format_version;
  json["gpu_source"] = host.gpu_source;
  for (const char* list : {"numa_nodes", "gpus", "gpu_links", "adapters", "matrix"}) json[list] = Json::array();
  for (const NumaNode& node : host.numa_nodes)
    json["numa_nodes"].push_back(
        {{"id", node.id}, {"package", or_null(node.package)}, {"cpus", format_ranges(node.cpus)}});
  const std::vector<Device> devices = list_devices(host);
  for (size_t from = 0; from < devices.size(); ++from) {
    const Device& a = devices[from];
    json[a.gpu >= 0 ? "gpus" : "adapters"].push_back(to_json(host, a));
    std::vector<std::string> row;
    for (size_t to = 0; to < devices.size(); ++to) {
      row.push_back(cell(host, a, devices[to]));
      if (a.gpu < 0 || devices[to].gpu < 0 || from == to) continue;
      const GpuLink& link = host.links[a.gpu][devices[to].gpu];
      json["gpu_links"].push_back(
          {{"from", from}, {"to", to}, {"type", name_of(link.type)}, {"hops", link.hops}, {"count", link.count}});
    }
    json["matrix"].push_back(row);
  }
  json["problems"] = host.problems;
  return json_text(json, 2) + "\n";
}

std::string topo_dot(const Topology& host) {
  std::string text = "graph host {\n";
  std::set<std::string> drawn;
  const auto draw = [&](const std::string& statement) {
    if (drawn.insert(statement).second) text += "  " + statement + ";\n";
  };
  for (const NumaNode& node : host.numa_nodes) draw(fmt::format("\"host\" -- \"NUMA node {}\"", node.id));
  const std::vector<Device> devices = list_devices(host);
  for (const Device& device : devices) {
    std::vector<std::string> path = device.place.bridges;
    if (device.adapter != nullptr && device.adapter->physical_function)
      path.push_back(to_text(*device.adapter->physical_function));
    path.push_back(device.name);
    std::string above = device.place.numa_node < 0 ? "host" : fmt::format("NUMA node {}", device.place.numa_node);
    for (const std::string& part : path) draw(quote(std::exchange(above, part)) + " -- " + quote(part));
    draw(quote(device.name) + " [shape=box]");
    for (const Device& other : devices) {
      const GpuLink* link = gpu_link(host, device, other);
      if (link == nullptr) continue;
      if (link->type == LinkType::nvlink && link->hops > 1) {
        draw(fmt::format("{} -- \"NVSwitch\" [label=\"NV{}\", style=bold]", quote(device.name), link->count));
      } else if (link->hops == 1 && &device < &other) {
        draw(fmt::format("{} -- {} [label={}, style=bold]", quote(device.name), quote(other.name),
                         quote(cell(host, device, other))));
      }
    }
  }
  return text + "}\n";
}

constexpr const char* introduction = R"(Usage: tutti topo [OPTION...]

Prints this host's visible GPUs, its network adapters and NUMA nodes, and what joins them.
)";

constexpr const char* examples =
    R"(The JSON document has format_version (1), gpu_source, numa_nodes, gpus, gpu_links, adapters, matrix and problems.
gpus is in the order of the GPU runtime's device numbers, to which from and to in gpu_links refer. The rows and columns
of matrix are the GPUs and then the adapters.

CUDA_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES take numbers and UUIDs. Such a list ends at its first
bad or repeated entry.

Examples:
  CUDA_VISIBLE_DEVICES=4,5 tutti topo
  tutti topo --dot | dot -Tsvg > host.svg
)";

constexpr Option topo_options[] = {
    {"json", nullptr, "Print one JSON document"},
    {"dot", nullptr, "Print a graph for Graphviz"},
    {"file", "XML", "An hwloc description; by default TUTTI_TOPOLOGY_FILE"},
    {"root", "FOLDER", "Read adapters and AMD GPUs from a copy of /sys there"},
};

bool is_on(const char* name) {
  const std::string word = to_lower(trim(variable(name)));
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word.empty() || word == "0" || word == "false" || word == "no" || word == "off") return false;
  throw UsageError(fmt::format("{} is \"{}\", but must be 1 or 0.", name, word));
}

}  // namespace

ExitCode run_topo(const Arguments& arguments) {
  const std::optional<CommandLine> line =
      parse_command_line(arguments, launcher::describe(topo_options), {introduction, examples});
  if (!line) return exit_success;
  refuse_extra_operands(line->operands);
  if (line->has("json") && line->has("dot")) throw UsageError("Give either --json or --dot.");

  const topology::Topology host = topology::discover({
      .xml_file = line->text("file", std::string(trim(variable("TUTTI_TOPOLOGY_FILE")))),
      .root = line->text("root"),
      .use_rocm_smi = is_on("TUTTI_ROCM_SMI"),
      .may_start_gpu_runtime = true,
  });
  for (const std::string& problem : host.problems) fmt::print(stderr, "tutti topo: {}\n", printable(problem));
  fmt::print("{}", line->has("json") ? topo_json(host) : line->has("dot") ? topo_dot(host) : topo_table(host));
  return exit_success;
}

}  // namespace tutti::launcher
