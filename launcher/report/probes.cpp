#include "probes.h"

#include <cstring>

#include "../process.h"
#include "children.h"
#include "device/module_table.h"
#include "findings.h"
#include "link/net/plugin.h"
#include "places.h"
#include "python_probes.h"
#include "support/module.h"
#include "support/text.h"

namespace tutti::report {
namespace {

struct Verdict {
  std::optional<Status> status;  // None where the part is not installed.
  std::string detail;
};

Verdict try_init() {
  // The report must not replace a job's timeline.
  const char* const settings[] = {"TUTTI_TRACE_FILE=", nullptr};
  tutti_config_t config = TUTTI_CONFIG_INIT;
  config.bootstrap = TUTTI_BOOTSTRAP_SINGLE;
  config.settings = settings;
  if (tutti_init(&config) == TUTTI_SUCCESS && tutti_finalize() == TUTTI_SUCCESS)
    return {Status::okay, "Starts with the settings in force"};
  const std::string message = tutti_last_error();
  const size_t after_rank = message.find("): ");
  return {Status::fail, after_rank == std::string::npos ? message : message.substr(after_rank + 3)};
}

Verdict not_loaded(const Module& module, bool is_needed_here) {
  return {is_needed_here ? Status::fail : Status::warning,
          fmt::format("Does not load: {}. Install what it lacks, or add that to LD_LIBRARY_PATH.", module.problem())};
}

std::string describe_devices(const net::Plugin& plugin) {
  std::vector<std::string> devices;
  uint32_t memory_kinds = 0;
  for (const tutti_net_properties_t& device : plugin.devices()) {
    devices.emplace_back(device.name == nullptr ? "unnamed" : device.name);
    memory_kinds |= device.memory_kinds;
  }
  const bool takes_gpu_memory = (memory_kinds & (TUTTI_NET_MEMORY_DEVICE | TUTTI_NET_MEMORY_DMABUF)) != 0;
  return fmt::format("{}; {} memory", join(devices), takes_gpu_memory ? "host and GPU" : "host");
}

Verdict try_plugin(const std::string& name, const Module& module) {
  const bool is_for_rdma = name == "ib" || name == "ucx";
  if (!module) return not_loaded(module, !is_for_rdma || has_rdma_hardware());
  // The path is for NCCL's adapter, which Plugin would look for beside this program.
  const std::string path = "TUTTI_PLUGIN_PATH=" + join(module_folders(), ":");
  const char* const overrides[] = {"TUTTI_NET_PLUGIN=none", "TUTTI_DEBUG_FILE=", path.c_str(), nullptr};
  const Settings settings(environ, overrides);
  const Log log(settings, 0);
  try {
    const net::Plugin plugin(module.path(), settings, log);
    const bool is_passed_over = name == "ucx" && !has_rdma_hardware();
    return {Status::okay, describe_devices(plugin) + (is_passed_over ? "; without RDMA, used only where named" : "")};
  } catch (const Error& error) {
    std::string message = error.what();
    // Plugin tells where the file came from only once it has accepted the table.
    const size_t origin = message.find(" It was loaded from ");
    if (origin == std::string::npos) return {Status::fail, message};
    message.resize(origin);
    message[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(message[0])));
    // Whether another's plugin has its hardware here, only that plugin knows.
    const bool should_open = name == "socket" || (is_for_rdma && has_rdma_hardware());
    return {should_open ? Status::fail : Status::warning, message};
  }
}

Verdict try_device(const std::string& name, const Module& module) {
  if (!module) return not_loaded(module, has_gpu_driver(name));
  const auto* table = static_cast<const device::ModuleTable*>(module.symbol(device::module_symbol));
  if (table == nullptr || table->version != device::module_version)
    return {Status::fail, module.path() + " is not a device module of this version of Tutti. Rebuild it."};
  device::Gpu gpu;
  if (const char* problem = table->open(&gpu)) {
    if (!has_gpu_driver(name)) return {Status::warning, fmt::format("No GPU: {}. Check for a driver.", problem)};
    return {Status::fail,
            fmt::format("No usable GPU: {}. Update the driver, and check the *_VISIBLE_DEVICES variables.", problem)};
  }
  if (const char* problem = table->load_kernels(gpu)) {
    return {Status::fail, fmt::format("The kernels do not load: {}. Build them for this GPU's architecture.", problem)};
  }
  return {Status::okay, fmt::format("Kernels load on GPU {}, of {} multiprocessors", gpu.ordinal, gpu.multiprocessors)};
}

// MPI is not started, which under a launcher would make this process a rank.
Verdict try_mpi(const Module& module) {
  if (!module) return not_loaded(module, false);
  const auto get_version = module.function<int(char*, int*)>("MPI_Get_library_version");
  if (module.symbol("tutti_mpi_module") == nullptr || get_version == nullptr)
    return {Status::fail, module.path() + " is no MPI module. Install Tutti again."};
  // MPICH has the longest MPI_MAX_LIBRARY_VERSION_STRING, at 8192.
  std::string text(16384, '\0');
  int length = 0;
  get_version(text.data(), &length);
  text.resize(std::strcspn(text.c_str(), ",\n"));
  answer("version MPI", join(split(text, ' '), " "));
  return {Status::okay, file_of(reinterpret_cast<void*>(get_version))};
}

Verdict try_nccl(const Module& module) {
  if (!module) return not_loaded(module, true);
  const auto get_version = module.function<int(int*)>("ncclGetVersion");
  int version = 0;
  if (get_version == nullptr || get_version(&version) != 0)
    return {Status::fail, module.path() + " does not tell its version. Install Tutti again."};
  return {Status::okay, fmt::format("Stands in for {}.{}.{}, with {}/tutti-nccl in LD_LIBRARY_PATH", version / 10000,
                                    version / 100 % 100, version % 100, library_folder())};
}

// Returns only where there is no such Python.
Verdict try_python(const std::string& name, const std::string& python) {
  const std::string script = std::string(python_prelude) + (name == "torch" ? torch_probe : package_probe);
  const int problem = launcher::become({python, "-B", "-c", script, tutti_version()});
  return {.detail = fmt::format("Cannot run {}: {}. Name a Python with --python.", python, std::strerror(problem))};
}

Verdict try_part(const std::string& kind, const std::string& name, const std::string& file) {
  if (kind == "runtime") return try_init();
  if (kind == "binding" && (name == "python" || name == "torch")) return try_python(name, file);
  Module module = Module::find(file, {});
  if (!module.exists() && kind == "plugin") module = Module::find("libnccl-net-" + name + ".so", {});
  if (!module.exists()) return {};
  if (kind == "plugin") return try_plugin(name, module);
  if (kind == "device") return try_device(name, module);
  return kind == "mpi" ? try_mpi(module) : try_nccl(module);
}

}  // namespace

void run_probe(const std::vector<std::string>& words) {
  if (words.at(0) == "version") {
    for (const auto& [software, find] : version_finders()) {
      if (software == words.at(1)) answer("version " + words[1], find());
    }
  } else {
    const Verdict verdict = try_part(words.at(0), words.at(1), words.at(2));
    answer("status", verdict.status ? name_of(*verdict.status) : "absent");
    answer("detail", verdict.detail);
  }
  answer("done", "");
  // The probed libraries' exit handlers have nothing to add.
  _exit(0);
}

}  // namespace tutti::report
