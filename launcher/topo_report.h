// The three forms in which `tutti topo` prints a host. They show the visible GPUs, by the GPU runtime's numbers.
#pragma once

#include <string>

#include "topology/topology.h"

namespace tutti::launcher {

std::string topo_table(const topology::Topology& host);
std::string topo_json(const topology::Topology& host);
std::string topo_dot(const topology::Topology& host);

}  // namespace tutti::launcher
