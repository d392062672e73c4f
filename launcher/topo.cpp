// `tutti topo`: this host's GPUs, adapters and NUMA nodes, and what joins them.
#include <fmt/core.h>

#include "command_line.h"
#include "support/environment.h"
#include "support/text.h"
#include "topo_report.h"

namespace tutti::launcher {
namespace {

constexpr const char* introduction = R"(Usage: tutti topo [OPTION...]

Prints this host's visible GPUs, its network adapters and NUMA nodes, and what joins them.
)";

constexpr const char* examples = R"(Examples:
  CUDA_VISIBLE_DEVICES=4,5 tutti topo
  tutti topo --dot | dot -Tsvg > host.svg
)";

constexpr Option topo_options[] = {
    {"json", nullptr, "Print one JSON document"},
    {"dot", nullptr, "Print a graph for Graphviz"},
    {"file", "XML", "An hwloc description; by default TUTTI_TOPOLOGY_FILE"},
    {"root", "FOLDER", "Read adapters and AMD GPUs from a copy of /sys there"},
};

bool is_on(const char* name) {
  const std::string word = to_lower(trim(variable(name)));
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word.empty() || word == "0" || word == "false" || word == "no" || word == "off") return false;
  throw UsageError(fmt::format("{} is \"{}\", but must be 1 or 0.", name, word));
}

}  // namespace

ExitCode run_topo(const Arguments& arguments) {
  const std::optional<CommandLine> line =
      parse_command_line(arguments, describe(topo_options), {introduction, examples});
  if (!line) return exit_success;
  refuse_extra_operands(line->operands);
  if (line->has("json") && line->has("dot")) throw UsageError("Give either --json or --dot.");

  const topology::Topology host = topology::discover({
      .xml_file = line->text("file", std::string(trim(variable("TUTTI_TOPOLOGY_FILE")))),
      .root = line->text("root"),
      .use_rocm_smi = is_on("TUTTI_ROCM_SMI"),
      .may_start_gpu_runtime = true,
  });
  for (const std::string& problem : host.problems) fmt::print(stderr, "tutti topo: {}\n", printable(problem));
  fmt::print("{}", line->has("json") ? topo_json(host) : line->has("dot") ? topo_dot(host) : topo_table(host));
  return exit_success;
}

}  // namespace tutti::launcher
