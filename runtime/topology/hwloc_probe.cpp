// NUMA nodes and the PCI tree, from hwloc.
#include <fmt/core.h>
#include <hwloc.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>
#include <vector>

#include "support/error.h"
#include "support/input_file.h"
#include "support/text.h"
#include "topology/probes.h"

namespace tutti::topology {
namespace {

constexpr const char* xml_remedy = "write it with 'lstopo --whole-io FILE.xml'";

// These limits on a description keep hwloc's recursion shallow and its lists short.
constexpr size_t most_xml_bytes = 16 << 20;
constexpr size_t most_xml_levels = 128;
// hwloc walks over an object's siblings to add it.
constexpr size_t most_sibling_objects = 4096;
// Three sets of 65,536 CPUs take 66 KiB.
constexpr size_t most_tag_bytes = 256 << 10;
// libxml2 compares each with all before it.
constexpr size_t most_tag_attributes = 64;
constexpr size_t most_pci_devices = 4096;
// Each has a path to every other, and to every adapter.
constexpr size_t most_pci_gpus = 256;
constexpr long pci_display = 0x03, pci_accelerator = 0x12;

// The place of the tag's '>'. A quoted value may hold one too.
size_t end_of_tag(std::string_view xml, size_t at, size_t& attributes) {
  while ((at = xml.find_first_of(">\"'", at)) != std::string_view::npos && xml[at] != '>') {
    ++attributes;
    at = xml.find(xml[at], at + 1);
    if (at != std::string_view::npos) ++at;
  }
  return at;
}

// The PCI class without its subclass, or -1 where the tag is not a device's.
long pci_base_class(std::string_view tag) {
  const size_t value = tag.find_first_of("\"'", tag.find("pci_type"));
  if (value == std::string_view::npos) return -1;
  return std::strtol(std::string(tag.substr(value + 1, 16)).c_str(), nullptr, 16) >> 8;
}

void check_xml_limits(std::string_view xml, const std::string& path) {
  const auto refuse = [&](const std::string& cause) {
    throw std::runtime_error(fmt::format("{} {}; {}", printable(path), cause, xml_remedy));
  };
  // Entities could stand for any number of elements.
  if (xml.find("<!ENTITY") != std::string_view::npos) refuse("declares an entity, which hwloc's files never do");
  std::vector<size_t> objects_on_level{0};
  size_t devices = 0, gpus = 0;
  for (size_t at = 0; (at = xml.find('<', at)) != std::string_view::npos;) {
    const size_t start = at;
    size_t attributes = 0;
    at = xml.substr(at).starts_with("<!--") ? xml.find("-->", at) : end_of_tag(xml, at, attributes);
    if (at == std::string_view::npos) refuse("ends within a tag or comment, so it is not hwloc XML");
    const std::string_view tag = xml.substr(start, at - start);
    if (tag.starts_with("<!") || tag.starts_with("<?")) continue;
    if (tag.size() > most_tag_bytes)
      refuse(fmt::format("has a tag longer than the limit of {} KiB", most_tag_bytes >> 10));
    if (attributes > most_tag_attributes)
      refuse(fmt::format("has a tag with more than the limit of {} attributes", most_tag_attributes));
    if (tag.find("pci_busid") != std::string_view::npos && ++devices > most_pci_devices)
      refuse(fmt::format("has more than the limit of {} PCI devices", most_pci_devices));
    if (const long kind = pci_base_class(tag);
        (kind == pci_display || kind == pci_accelerator) && ++gpus > most_pci_gpus)
      refuse(fmt::format("has more than the limit of {} GPUs", most_pci_gpus));
    if (tag.starts_with("<object") && ++objects_on_level.back() > most_sibling_objects)
      refuse(fmt::format("has more than the limit of {} objects side by side", most_sibling_objects));
    if (!tag.starts_with("</")) {
      if (xml[at - 1] != '/') objects_on_level.push_back(0);
    } else if (objects_on_level.size() > 1) {
      objects_on_level.pop_back();
    }
    if (objects_on_level.size() > most_xml_levels + 1)
      refuse(fmt::format("is nested deeper than the limit of {} levels", most_xml_levels));
  }
}

std::string read_xml_file(const std::string& path) {
  std::string xml;
  try {
    xml = read_input_file(path, "the topology file", most_xml_bytes);
  } catch (const Error& error) {
    const std::string_view sentence = error.what();
    throw std::runtime_error(fmt::format("{}; {}", sentence.substr(0, sentence.size() - 1), xml_remedy));
  }
  check_xml_limits(xml, path);
  // hwloc's own parser takes no carriage return between attributes or tags.
  std::erase(xml, '\r');
  return xml;
}

constexpr unsigned nvidia_vendor_id = 0x10de, amd_vendor_id = 0x1002;
constexpr int most_described_cpus = 1 << 16;

using Hwloc = std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)>;

Hwloc load(const std::string& xml_file) {
  hwloc_topology_t raw = nullptr;
  if (hwloc_topology_init(&raw) != 0) throw std::system_error(errno, std::generic_category(), "hwloc cannot start");
  Hwloc hwloc(raw, hwloc_topology_destroy);
  // These start a GPU runtime or a display connection, move the thread over every CPU, or are not thread-safe.
  for (const char* component : {"cuda", "nvml", "rsmi", "opencl", "levelzero", "gl", "x86", "pci"})
    hwloc_topology_set_components(raw, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  // A GPU may hang on a node whose CPUs the control group withholds.
  hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_cache_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_type_filter(raw, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_topology_set_type_filter(raw, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
  if (xml_file.empty()) {
    if (hwloc_topology_load(raw) != 0)
      throw std::system_error(errno, std::generic_category(), "hwloc cannot detect this host");
  } else if (const std::string xml = read_xml_file(xml_file);
             hwloc_topology_set_xmlbuffer(raw, xml.c_str(), static_cast<int>(xml.size()) + 1) != 0 ||
             hwloc_topology_load(raw) != 0) {
    throw std::runtime_error(fmt::format("{} is not hwloc XML; {}", xml_file, xml_remedy));
  }
  return hwloc;
}

// The first object of the type whose CPUs include all of `cpus`, or -1. Nodes of slower memory come later.
int index_covering(hwloc_topology_t hwloc, hwloc_obj_type_t type, hwloc_const_cpuset_t cpus) {
  if (hwloc_bitmap_iszero(cpus)) return -1;
  for (hwloc_obj_t object = nullptr; (object = hwloc_get_next_obj_by_type(hwloc, type, object)) != nullptr;) {
    if (hwloc_bitmap_isincluded(cpus, object->cpuset)) return static_cast<int>(object->os_index);
  }
  return -1;
}

BusId bus_id_of(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& pci) {
  return make_bus_id(pci.domain, pci.bus, pci.dev, pci.func);
}

Place place_of(hwloc_topology_t hwloc, hwloc_obj_t device) {
  Place place;
  hwloc_obj_t above = device->parent;
  for (; hwloc_obj_type_is_io(above->type); above = above->parent) {
    if (above->type != HWLOC_OBJ_BRIDGE) continue;
    const auto& bridge = above->attr->bridge;
    place.bridges.push_back(
        bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI
            ? to_text(bus_id_of(bridge.upstream.pci))
            : fmt::format("pci{:04x}:{:02x}", bridge.downstream.pci.domain, bridge.downstream.pci.secondary_bus));
  }
  std::reverse(place.bridges.begin(), place.bridges.end());
  place.package = index_covering(hwloc, HWLOC_OBJ_PACKAGE, above->cpuset);
  place.numa_node = index_covering(hwloc, HWLOC_OBJ_NUMANODE, above->cpuset);
  return place;
}

bool is_gpu_class(unsigned class_id) { return class_id >> 8 == 0x03 || class_id == 0x1200; }

}  // namespace

GpuSurvey read_hwloc(const std::string& xml_file, Topology& topology) {
  const Hwloc owner = load(xml_file);
  hwloc_topology_t hwloc = owner.get();
  for (hwloc_obj_t node = nullptr; (node = hwloc_get_next_obj_by_type(hwloc, HWLOC_OBJ_NUMANODE, node)) != nullptr;) {
    if (hwloc_bitmap_weight(node->cpuset) < 0 || hwloc_bitmap_last(node->cpuset) >= most_described_cpus)
      throw std::runtime_error(fmt::format("{} numbers CPUs beyond the limit of {}", xml_file, most_described_cpus));
    NumaNode found{static_cast<int>(node->os_index), index_covering(hwloc, HWLOC_OBJ_PACKAGE, node->cpuset)};
    for (int cpu = -1; (cpu = hwloc_bitmap_next(node->cpuset, cpu)) >= 0;) found.cpus.push_back(cpu);
    topology.numa_nodes.push_back(std::move(found));
  }
  std::vector<Gpu> nvidia, amd;
  for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_pcidev(hwloc, device)) != nullptr;) {
    const auto& pci = device->attr->pcidev;
    topology.pci_places[bus_id_of(pci)] = place_of(hwloc, device);
    if (!is_gpu_class(pci.class_id)) continue;
    if (pci.vendor_id == nvidia_vendor_id) nvidia.push_back({Vendor::nvidia, bus_id_of(pci)});
    if (pci.vendor_id == amd_vendor_id) amd.push_back({Vendor::amd, bus_id_of(pci)});
  }
  // Beside an NVIDIA GPU, an AMD one is most likely the processor's own graphics.
  GpuSurvey survey{"pci", nvidia.empty() ? amd : nvidia};
  std::sort(survey.gpus.begin(), survey.gpus.end(), [](const Gpu& a, const Gpu& b) { return a.bus_id < b.bus_id; });
  return survey;
}

}  // namespace tutti::topology
