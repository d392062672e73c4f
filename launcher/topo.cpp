// `tutti topo`: this host's GPUs, adapters and NUMA nodes, and what joins them.
#include <fmt/core.h>

#include <algorithm>
#include <boost/program_options/value_semantic.hpp>
#include <cstdlib>

#include "command_line.h"
#include "topo_report.h"

namespace tutti::launcher {
namespace {

namespace po = boost::program_options;

constexpr const char* kIntroduction = R"(Usage: tutti topo [OPTION...]

Prints this host's visible GPUs, its network adapters and NUMA nodes, and what joins them.
)";

constexpr const char* kExamples = R"(Examples:
  CUDA_VISIBLE_DEVICES=4,5 tutti topo
  tutti topo --dot | dot -Tsvg > host.svg
)";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  std::string text = value == nullptr ? "" : value;
  text.erase(text.find_last_not_of(' ') + 1);
  return text.erase(0, text.find_first_not_of(' '));
}

bool is_on(const char* name) {
  std::string word = variable(name);
  std::transform(word.begin(), word.end(), word.begin(), [](unsigned char letter) { return std::tolower(letter); });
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
  const std::optional<CommandLine> line = parse_command_line(arguments, options, {kIntroduction, kExamples});
  if (!line) return kSuccess;
  if (!line->operands.empty()) throw UsageError(fmt::format("\"{}\" is not an option.", line->operands[0]));
  const auto has = [&](const char* option) { return line->options.count(option) > 0; };
  if (has("json") && has("dot")) throw UsageError("Give either --json or --dot.");

  const topology::Topology host = topology::discover({
      .xml_file = has("file") ? line->options["file"].as<std::string>() : variable("TUTTI_TOPOLOGY_FILE"),
      .root = has("root") ? line->options["root"].as<std::string>() : "",
      .use_rocm_smi = is_on("TUTTI_ROCM_SMI"),
      .may_start_gpu_runtime = true,
  });
  for (const std::string& problem : host.problems) fmt::print(stderr, "tutti topo: {}\n", problem);
  fmt::print("{}", has("json") ? topo_json(host) : has("dot") ? topo_dot(host) : topo_table(host));
  return kSuccess;
}

}  // namespace tutti::launcher
