#include "topology/xml_file.h"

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

// The place of the tag's '>'. A quoted value may hold one too.
size_t end_of_tag(std::string_view xml, size_t at) {
  while ((at = xml.find_first_of(">\"'", at)) != std::string_view::npos && xml[at] != '>') {
    at = xml.find(xml[at], at + 1);
    if (at != std::string_view::npos) ++at;
  }
  return at;
}

void check_xml_limits(std::string_view xml, const std::string& path) {
  const auto refuse = [&](const std::string& cause) {
    throw std::runtime_error(fmt::format("{} {}; {}", printable(path), cause, xml_remedy));
  };
  // Entities could stand for any number of elements.
  if (xml.find("<!ENTITY") != std::string_view::npos) refuse("declares an entity, which hwloc's files never do");
  std::vector<size_t> objects_on_level{0};
  for (size_t at = 0; (at = xml.find('<', at)) != std::string_view::npos;) {
    const std::string_view tag = xml.substr(at);
    at = tag.starts_with("<!--") ? xml.find("-->", at) : end_of_tag(xml, at);
    if (at == std::string_view::npos) refuse("ends within a tag or comment, so it is not hwloc XML");
    if (tag.starts_with("<!") || tag.starts_with("<?")) continue;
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
