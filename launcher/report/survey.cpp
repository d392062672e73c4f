#include "survey.h"

#include "children.h"
#include "places.h"
#include "probes.h"
#include "support/module.h"
#include "support/text.h"

namespace tutti::report {
namespace {

struct Candidate {
  std::string kind;
  std::string name;
  std::string file;  // Without a slash, it is left to the loader's path.
};

class Inventory {
 public:
  // The first of a name counts, as in the runtime's search.
  void add(const std::string& kind, const std::string& name, const std::string& file) {
    if (!has(kind, name)) candidates.push_back({kind, name, file});
  }

  void add_module(const std::string& kind, const std::string& name, const std::string& file) {
    add(kind, name, locate(file).value_or(file));
  }

  void add_all(const std::string& kind, const std::string& prefix) {
    for (const std::string& name : list_modules(prefix, folders_)) add_module(kind, name, prefix + name + ".so");
  }

  void add_named_plugin(const std::string& name) {
    if (name.find('/') != std::string::npos || name.ends_with(".so")) {
      const std::string file = locate(name).value_or(name);
      const auto is_same = [&](const Candidate& other) { return other.file == file; };
      if (std::none_of(candidates.begin(), candidates.end(), is_same)) add("plugin", name, file);
    } else if (name != "none") {
      add("plugin", name, "libtutti-net-" + name + ".so");
    }
  }

  std::vector<Candidate> candidates;

 private:
  bool has(const std::string& kind, const std::string& name) const {
    return std::any_of(candidates.begin(), candidates.end(),
                       [&](const Candidate& other) { return other.kind == kind && other.name == name; });
  }

  std::optional<std::string> locate(const std::string& file) const {
    for (const std::string& folder : folders_) {
      if (file.find('/') == std::string::npos && exists(folder + '/' + file)) return folder + '/' + file;
    }
    return {};
  }

  std::vector<std::string> folders_ = module_folders();
};

std::vector<Candidate> list_candidates(const Settings& settings, const std::string& python) {
  Inventory inventory;
  inventory.add("runtime", "init", "");
  for (const std::string name : {"ib", "ucx", "socket"})
    inventory.add_module("plugin", name, "libtutti-net-" + name + ".so");
  inventory.add_all("plugin", "libtutti-net-");
  inventory.add_all("plugin", "libnccl-net-");
  for (const std::string& name : split(settings.text("TUTTI_NET_PLUGIN"), ',')) inventory.add_named_plugin(name);
  for (const std::string name : {"cuda", "hip"})
    inventory.add_module("device", name, "libtutti-device-" + name + ".so");
  inventory.add_all("device", "libtutti-device-");
  for (const std::string name : {"openmpi", "mpich"}) inventory.add_module("mpi", name, "libtutti-mpi-" + name + ".so");
  inventory.add("binding", "python", python);
  inventory.add("binding", "torch", python);
  inventory.add("binding", "nccl", library_folder() + "/tutti-nccl/libnccl.so.2");
  inventory.add("binding", "rccl", library_folder() + "/tutti-nccl/librccl.so.1");
  return inventory.candidates;
}

std::string how_to_install(const Candidate& candidate) {
  static const std::map<std::string, const char*> needs = {{"ib", "libibverbs-dev"},     {"ucx", "libucx-dev"},
                                                           {"cuda", "the CUDA Toolkit"}, {"openmpi", "libopenmpi-dev"},
                                                           {"mpich", "libmpich-dev"},    {"hip", "hipcc"}};
  if (const auto found = needs.find(candidate.name); found != needs.end())
    return fmt::format("Not built. To use it, build Tutti where {} is installed.", found->second);
  if (candidate.kind == "plugin" && candidate.name != "socket")
    return "Not found. Correct TUTTI_NET_PLUGIN, or add its folder to TUTTI_PLUGIN_PATH.";
  return fmt::format("There is no {}. Install Tutti again.", candidate.file);
}

Part judge(const Candidate& candidate, Answer& result) {
  Part part{candidate.kind, candidate.name, true, Status::fail, result.values["detail"]};
  const std::string& status = result.values["status"];
  if (result.is_late && result.values.contains("if late")) {
    part.status = Status::warning;
    part.detail = result.values["if late"];
  } else if (!result.accident.empty()) {
    part.detail = fmt::format("Its probe {}. {}", result.accident,
                              candidate.file.empty() ? "Unset the TUTTI_* variables one by one to find the cause."
                                                     : fmt::format("Repair or remove {}.", candidate.file));
  } else if (status == "absent") {
    part.is_installed = false;
    part.status = Status::warning;
    if (part.detail.empty()) part.detail = how_to_install(candidate);
  } else if (status != name_of(Status::fail)) {
    part.status = status == name_of(Status::okay) ? Status::okay : Status::warning;
  }
  return part;
}

void add_versions(const Answer& result, std::vector<Fact>& facts) {
  constexpr std::string_view prefix = "version ";
  for (const auto& [key, value] : result.values) {
    if (!key.starts_with(prefix) || value.empty()) continue;
    const std::string name = key.substr(prefix.size());
    // There may be a module for each MPI.
    if (facts.back().name == name) {
      facts.back().value += " and " + value;
    } else {
      facts.push_back({"versions", name, value});
    }
  }
}

}  // namespace

Host survey_host(const Options& options) {
  const Settings settings(environ, nullptr);
  const std::vector<Candidate> candidates = list_candidates(settings, options.python);
  std::vector<std::vector<std::string>> probes;
  for (const Candidate& candidate : candidates) probes.push_back({candidate.kind, candidate.name, candidate.file});
  for (const VersionFinder& finder : version_finders()) probes.push_back({"version", finder.software});
  std::vector<Answer> results = run_children(probes, options.limit);

  Host host{.name = host_name(), .facts = installation_facts()};
  for (size_t i = 0; i < results.size(); ++i) {
    add_versions(results[i], host.facts);
    if (i < candidates.size()) {
      host.parts.push_back(judge(candidates[i], results[i]));
    } else if (!results[i].accident.empty()) {
      host.facts.push_back({"versions", probes[i][1], "unknown", Status::warning,
                            fmt::format("Asked for its version, it {}. Install it again.", results[i].accident)});
    }
  }
  for (const std::vector<Fact>& section : {network_facts(settings), limit_facts(), setting_facts(settings)})
    host.facts.insert(host.facts.end(), section.begin(), section.end());
  return host;
}

}  // namespace tutti::report
