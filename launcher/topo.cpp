// `tutti topo`: this host's GPUs, adapters and NUMA nodes, and what joins them.
#include <fmt/core.h>

#include <boost/program_options/value_semantic.hpp>

#include "command_line.h"
#include "support/environment.h"
#include "support/text.h"
#include "topo_report.h"

namespace tutti::launcher {
namespace {

namespace po = boost::program_options;

constexpr const char* introduction = R"(Usage: tutti topo [OPTION...]

Prints this host's visible GPUs, its network adapters and NUMA nodes, and what joins them.
)";

constexpr const char* examples = R"(Examples:
  CUDA_VISIBLE_DEVICES=4,5 tutti topo
  tutti topo --dot | dot -Tsvg > host.svg
)";

bool is_on(const char* name) {
  const std::string word = to_lower(trim(variable(name)));
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word.empty() || word == "0" || word == "false" || word == "no" || word == "off") return false;
  throw UsageError(fmt::format("{} is \"{}\", but must be 1 or 0.", name, word));
}

}  // namespace

ExitCode run_topo(const Arguments& arguments) {
  po::options_description options("Options", 110);
  auto add = options.add_options();
  add("json", "Print one JSON document");
  add("dot", "Print a graph for Graphviz");
  add("file", po::value<std::string>()->value_name("XML"), "An hwloc description; by default TUTTI_TOPOLOGY_FILE");
  add("root", po::value<std::string>()->value_name("FOLDER"), "Read adapters and AMD GPUs from a copy of /sys there");
  const std::optional<CommandLine> line = parse_command_line(arguments, options, {introduction, examples});
  if (!line) return exit_success;
  refuse_extra_operands(line->operands);
  const auto has = [&](const char* option) { return line->options.count(option) > 0; };
  if (has("json") && has("dot")) throw UsageError("Give either --json or --dot.");

  const topology::Topology host = topology::discover({
      .xml_file =
          has("file") ? line->options["file"].as<std::string>() : std::string(trim(variable("TUTTI_TOPOLOGY_FILE"))),
      .root = has("root") ? line->options["root"].as<std::string>() : "",
      .use_rocm_smi = is_on("TUTTI_ROCM_SMI"),
      .may_start_gpu_runtime = true,
  });
  for (const std::string& problem : host.problems) fmt::print(stderr, "tutti topo: {}\n", printable(problem));
  fmt::print("{}", has("json") ? topo_json(host) : has("dot") ? topo_dot(host) : topo_table(host));
  return exit_success;
}

}  // namespace tutti::launcher
