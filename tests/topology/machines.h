// Described machines: hwloc XML, a sysfs tree and the vendors' libraries, in a folder that is removed afterwards.
#pragma once

#include <string>
#include <vector>

#include "topology/placement.h"

namespace tutti::test {

// Sets or unsets a variable for a scope.
class Variable {
 public:
  Variable(const char* name, const char* value);
  ~Variable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

enum class Kind {
  // Two packages of one node each. Switch s, of 4, has buses (s+1)1 and (s+1)2 for GPUs, 3 and 4 for adapters.
  nvswitch,
  // The same tree with 8 AMD GPUs, and the XGMI links of gpu_facts.h.
  xgmi,
  // Two nodes. Physical functions 11:00.0 and 11:00.1 on node 0 and 21:00.0 on node 1 have two virtual ones each.
  sriov_host,
  // One node, and four virtual functions 00:05.0 to 00:05.3 whose physical ones are out of sight.
  cloud_guest,
  wsl2,
  laptop,
};

class Machine {
 public:
  // Each node has `cpus_per_node` CPUs. No variable hides a GPU while it lives.
  explicit Machine(Kind kind, int cpus_per_node = 4);
  ~Machine();

  const std::string& root() const { return root_; }
  topology::Sources sources() const { return {root_ + "/host.xml", root_, root_ + "/lib"}; }
  topology::Topology discover() const { return topology::discover(sources()); }
  // Paths are below the root.
  void write(const std::string& path, const std::string& text) const;
  void remove(const std::string& path) const;

 private:
  void link(const std::string& path, const std::string& target) const;
  void add_adapter(const std::string& name, const std::string& pci_path, const std::string& speed) const;
  std::string add_gpu_switch(int number, const char* gpu_type) const;
  std::string add_sriov_card(int node, int ports) const;
  void add_kfd_nodes() const;

  std::string root_;
  Variable cuda_{"CUDA_VISIBLE_DEVICES", nullptr}, hip_{"HIP_VISIBLE_DEVICES", nullptr};
  Variable rocr_{"ROCR_VISIBLE_DEVICES", nullptr};
};

// The adapters as a plugin would list them.
std::vector<topology::NetDevice> devices_of(const topology::Topology& host);

}  // namespace tutti::test
