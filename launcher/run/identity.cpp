// A rank's place in the job and on its host: its variables and its CPUs.
#include <algorithm>
#include <set>

#include "shim.h"
#include "slurm.h"
#include "support/environment.h"
#include "support/node_list.h"
#include "support/settings.h"
#include "support/text.h"
#include "topology/placement.h"

namespace tutti::launcher {
namespace {

int launcher_number(const char* name) {
  const std::string text = variable(name);
  if (text.empty()) throw std::runtime_error(fmt::format("the launcher did not set {} on {}.", name, host_name()));
  return std::stoi(text);
}

// A job on other hosts than it names would use the wrong devices and MASTER_ADDR.
int slurm_local_size(const Orders& orders) {
  const std::string counts = variable("SLURM_STEP_TASKS_PER_NODE");
  if (!orders.slurm_layout.empty() && orders.slurm_layout != layout_of_this_step()) {
    throw std::runtime_error(
        fmt::format("srun gave the nodes {} these numbers of ranks: {}. That is not what the hosts ask for. Allocate "
                    "CPUs for all the ranks of each node, or name no hosts.",
                    printable(variable("SLURM_STEP_NODELIST")), printable(counts)));
  }
  return expand_slurm_counts(counts).at(launcher_number("SLURM_NODEID"));
}

std::string first_slurm_host() {
  const std::string list = variable("SLURM_STEP_NODELIST");
  const std::vector<std::string_view> parts = split_node_list(list);
  return parts.empty() ? "" : NodePattern(parts[0]).name(0);
}

Identity read_identity(const Orders& orders) {
  switch (orders.launcher) {
    case LauncherKind::open_mpi4:
    case LauncherKind::open_mpi5:
      return {launcher_number("OMPI_COMM_WORLD_RANK"), launcher_number("OMPI_COMM_WORLD_LOCAL_RANK"),
              launcher_number("OMPI_COMM_WORLD_LOCAL_SIZE")};
    case LauncherKind::mpich:
      return {launcher_number("PMI_RANK"), launcher_number("MPI_LOCALRANKID"), launcher_number("MPI_LOCALNRANKS")};
    case LauncherKind::slurm:
      return {launcher_number("SLURM_PROCID"), launcher_number("SLURM_LOCALID"), slurm_local_size(orders)};
    case LauncherKind::local:
      break;
  }
  return {orders.rank, orders.rank, orders.size};
}

std::string master_address(const Orders& orders, const Identity& identity) {
  if (!orders.master_address.empty()) return orders.master_address;
  if (identity.local_size == orders.size) return "127.0.0.1";
  // Only the step itself knows which nodes srun has chosen.
  return orders.launcher == LauncherKind::slurm ? address_of_slurm_node(first_slurm_host()) : orders.origin;
}

void set_number(const char* name, int value) { setenv(name, std::to_string(value).c_str(), 1); }

// Ranks without a GPU share the nodes evenly. If they are too few for that, they take those with an RDMA adapter.
int choose_numa_node(const topology::Topology& host, const Identity& identity, const std::vector<int>& allowed) {
  if (!host.visible_gpus.empty()) return topology::find_position(host, identity.gpu, allowed, {}).numa_node;
  std::vector<int> nodes;
  std::set<int> seen_cpus;
  for (const topology::NumaNode& node : host.numa_nodes) {
    // A node of memory alone repeats the CPUs of an earlier one.
    const topology::Home home = topology::find_home(host, {.numa_node = node.id}, allowed);
    if (!home.cpus.empty() && seen_cpus.insert(home.cpus[0]).second) nodes.push_back(node.id);
  }
  if (identity.local_size < std::ssize(nodes)) {
    std::erase_if(nodes, [&](int node) {
      return std::none_of(host.adapters.begin(), host.adapters.end(), [&](const topology::Adapter& adapter) {
        return adapter.has_rdma && host.place_of(adapter.bus_id).numa_node == node;
      });
    });
  }
  return nodes.empty() ? -1 : nodes[identity.local_rank * nodes.size() / identity.local_size];
}

}  // namespace

Identity assume_identity(const Orders& orders) {
  Identity identity = read_identity(orders);
  const auto entry_of = [&](const std::vector<int>& list, int otherwise) {
    return list.empty() ? otherwise : list[identity.rank % list.size()];
  };
  identity.local_rank = entry_of(orders.local_ranks, identity.local_rank);
  identity.local_size = entry_of(orders.local_sizes, identity.local_size);
  identity.gpu = entry_of(orders.devices, identity.local_rank);
  set_number("RANK", identity.rank);
  set_number("WORLD_SIZE", orders.size);
  set_number("LOCAL_RANK", identity.local_rank);
  set_number("LOCAL_WORLD_SIZE", identity.local_size);
  setenv("MASTER_ADDR", master_address(orders, identity).c_str(), 1);
  set_number("MASTER_PORT", orders.master_port);
  if (!orders.tracker.empty()) setenv("TUTTI_TRACKER", orders.tracker.c_str(), 1);
  if (!orders.devices.empty()) {
    set_number("RANK_ID", identity.rank);
    set_number("RANK_SIZE", orders.size);
    set_number("DEVICE_ID", identity.gpu);
  }
  // Python holds back what it writes to a pipe or file, and loses it when it is killed.
  if (orders.tags_output || !orders.output_folder.empty()) setenv("PYTHONUNBUFFERED", "1", 0);
  return identity;
}

void bind_near_devices(const Identity& identity) {
  const Settings settings(environ, nullptr);
  const std::string description = settings.text("TUTTI_TOPOLOGY_FILE");
  if (description.empty() && !topology::has_choices("")) return;
  const auto host = topology::discover_once(description, settings.flag("TUTTI_ROCM_SMI"));
  for (const std::string& problem : host->problems) {
    if (identity.local_rank == 0) fmt::print(stderr, "tutti run: binding ranks on {}: {}\n", host_name(), problem);
  }
  const std::vector<int> allowed = topology::allowed_cpus();
  const int node = choose_numa_node(*host, identity, allowed);
  const std::vector<int> cpus = topology::find_home(*host, {.numa_node = node}, allowed).cpus;
  // Only advice: where a container refuses, the rank runs unbound.
  if (!cpus.empty()) topology::run_on(cpus);
}

}  // namespace tutti::launcher
