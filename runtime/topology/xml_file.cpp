#include "topology/xml_file.h"

#include <cstdlib>
#include <vector>

#include "support/error.h"
#include "support/input_file.h"
#include "support/text.h"

namespace tutti::topology {
namespace {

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

}  // namespace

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

}  // namespace tutti::topology
