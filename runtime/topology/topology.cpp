#include "topology/topology.h"

#include <fmt/core.h>

#include <algorithm>

#include "support/text.h"

namespace tutti::topology {
namespace {

// Takes the hexadecimal number after the last `separator` off the end of `text`.
std::optional<uint32_t> take_last(std::string_view& text, char separator, uint32_t most) {
  const size_t cut = text.rfind(separator);
  const std::string_view digits = cut == std::string_view::npos ? text : text.substr(cut + 1);
  text = text.substr(0, cut == std::string_view::npos ? 0 : cut);
  const std::optional<uint32_t> value = parse_number<uint32_t>(digits, 16);
  return value > most ? std::nullopt : value;
}

}  // namespace

std::optional<BusId> parse_bus_id(std::string_view text) {
  const std::optional<uint32_t> function = take_last(text, '.', 7);
  const std::optional<uint32_t> device = take_last(text, ':', 31);
  const std::optional<uint32_t> bus = take_last(text, ':', 255);
  const std::optional<uint32_t> domain = text.empty() ? 0 : take_last(text, ':', UINT32_MAX);
  if (!function || !device || !bus || !domain || !text.empty()) return std::nullopt;
  return make_bus_id(*domain, *bus, *device, *function);
}

std::optional<BusId> bus_id_in_path(std::string_view path) {
  for (size_t slash = 0; slash != std::string_view::npos; path = path.substr(0, slash)) {
    slash = path.rfind('/');
    if (const std::optional<BusId> id = parse_bus_id(path.substr(slash + 1))) return id;
  }
  return std::nullopt;
}

std::string to_text(BusId id) {
  const auto bits = static_cast<uint64_t>(id);
  return fmt::format("{:04x}:{:02x}:{:02x}.{}", bits >> 16, bits >> 8 & 255, bits >> 3 & 31, bits & 7);
}

int nearness(const Place& a, const Place& b) {
  const auto shared = std::mismatch(a.bridges.begin(), a.bridges.end(), b.bridges.begin(), b.bridges.end()).first;
  if (shared != a.bridges.begin()) return same_numa_node + static_cast<int>(shared - a.bridges.begin());
  if (a.numa_node >= 0 && a.numa_node == b.numa_node) return same_numa_node;
  return a.package >= 0 && a.package == b.package ? same_package : same_host;
}

BusId Topology::physical_function_of(BusId id) const {
  for (const Adapter& adapter : adapters) {
    if (adapter.bus_id == id) return adapter.physical_function.value_or(id);
  }
  return id;
}

Place Topology::place_of(BusId id) const {
  // The partitions of an AMD GPU have function numbers that PCI does not know.
  for (const BusId candidate : {physical_function_of(id), id, first_function(id)}) {
    if (const auto found = pci_places.find(candidate); found != pci_places.end()) return found->second;
  }
  return {};
}

}  // namespace tutti::topology
