// Takes the place of hwloc_probe.cpp in a build without hwloc.
#include "topology/probes.h"

namespace tutti::topology {

GpuSurvey read_hwloc(const std::string&, Topology&) {
  throw std::runtime_error("Tutti was built without hwloc; install hwloc 2.1 or later and build it again");
}

}  // namespace tutti::topology
