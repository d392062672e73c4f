// Reads the XML that describes a host, within limits that keep hwloc's recursion shallow and its lists short.
#pragma once

#include <string>

namespace tutti::topology {

inline constexpr const char* xml_remedy = "write it with 'lstopo --whole-io FILE.xml'";

// Throws a phrase that names the file and the limit.
std::string read_xml_file(const std::string& path);

}  // namespace tutti::topology
