#include "options.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/program_options/value_semantic.hpp>

#include "../command_line.h"
#include "../words.h"
#include "element.h"

namespace tutti::bench {
namespace {

namespace po = boost::program_options;
using launcher::choose;
using launcher::UsageError;

constexpr const char* kIntroduction = R"(Usage: [mpirun -n RANKS] tutti bench [COLLECTIVE...] [OPTION...]

Times collectives on all ranks of the job, and checks their results.

Collectives: all_reduce (the default), reduce, broadcast, all_gather, reduce_scatter, all_to_all, gather,
scatter, all_gather_v, reduce_scatter_v, all_to_all_v, gather_v, scatter_v, sendrecv, barrier, or all.
)";

constexpr const char* kExamples = R"(Examples:
  mpirun -n 4 tutti bench all_reduce -b 1K -e 16M -f 4 -d bfloat16
  mpirun -n 2 tutti bench all_gather broadcast --compare mpi --html bench.html
)";

po::options_description describe_options() {
  const Options defaults;
  const auto word = [](const char* name, const char* value) {
    return po::value<std::string>()->value_name(name)->default_value(value);
  };
  const auto number = [] { return po::value<int>()->value_name("N"); };
  po::options_description options("Options", 110);
  auto add = options.add_options();
  add("minbytes,b", word("SIZE", "8"), "Smallest size; K, M and G are powers of 1024");
  add("maxbytes,e", word("SIZE", "64M"), "Largest size");
  add("stepfactor,f", number()->default_value(static_cast<int>(defaults.factor)), "Factor between sizes");
  add("iters,n", number(), "Calls in a round; by default as many as take about 10 ms");
  add("warmup_iters,w", number()->default_value(defaults.warmup_iterations), "Untimed calls before the first round");
  add("rounds", number()->default_value(defaults.rounds), "Rounds, of which the median counts");
  add("datatype,d", word("TYPE", "float32"), "Such as int8, uint64, float16 or bfloat16, or all");
  add("op,o", word("OP", "sum"), "sum, prod, min, max, avg, band, bor, bxor or all");
  add("root,r", number(), "Root rank; by default it moves on with every call");
  add("check,c", number()->default_value(defaults.checks), "Checked calls for each size; 0 checks nothing");
  add("placement", word("KIND", "both"), "out (of place), in (place) or both");
  add("memory", word("KIND", "malloc"), "Buffers from malloc, or from tutti (tutti_mem_alloc)");
  add("compare", po::value<std::string>()->value_name("mpi"), "Also time MPI's collectives, in alternating rounds");
  add("brief", "Print a narrow table of times");
  add("json", "Print one JSON document");
  add("html", po::value<std::string>()->value_name("FILE"), "Also write a page with plots, which needs no other file");
  return options;
}

// The value with that name, or every value for "all".
std::vector<int> choose_values(const char* kind, const std::string& word, std::vector<std::string> names) {
  const int count = static_cast<int>(names.size());
  names.emplace_back("all");
  const int chosen = static_cast<int>(choose(kind, word, names));
  std::vector<int> values;
  for (int value = 0; value < count; ++value) {
    if (chosen == count || chosen == value) values.push_back(value);
  }
  return values;
}

std::vector<std::string> names_of(const char* (*name)(int32_t), int count) {
  std::vector<std::string> names;
  for (int value = 0; value < count; ++value) names.emplace_back(name(value));
  return names;
}

std::vector<tutti_type_t> choose_types(const std::string& word) {
  static constexpr std::pair<const char*, tutti_type_t> kNcclTestsNames[] = {{"half", TUTTI_FLOAT16},
                                                                             {"float", TUTTI_FLOAT32},
                                                                             {"double", TUTTI_FLOAT64},
                                                                             {"f8e4m3", TUTTI_FLOAT8_E4M3},
                                                                             {"f8e5m2", TUTTI_FLOAT8_E5M2}};
  for (const auto& [name, type] : kNcclTestsNames) {
    if (word == name) return {type};
  }
  return choose_values("type", word, names_of(tutti_type_name, TUTTI_TYPE_COUNT));
}

std::vector<Collective> choose_collectives(const launcher::Arguments& words) {
  std::vector<std::string> names;
  for (const Collective& collective : all_collectives()) names.emplace_back(collective.name);
  std::vector<Collective> chosen;
  for (const std::string& word : words.empty() ? launcher::Arguments{"all_reduce"} : words) {
    for (const int index : choose_values("collective", word, names)) chosen.push_back(all_collectives()[index]);
  }
  return chosen;
}

std::vector<Series> list_series(const std::vector<Collective>& collectives, const std::vector<tutti_type_t>& types,
                                const std::vector<tutti_op_t>& ops) {
  std::vector<Series> series;
  for (const Collective& collective : collectives) {
    const size_t before = series.size();
    for (const tutti_type_t type : types) {
      if (!collective.reduces()) series.push_back({collective, type, TUTTI_SUM});
      if (collective.pattern == Pattern::kBarrier) break;
      for (const tutti_op_t op : ops) {
        if (collective.reduces() && (op < TUTTI_BAND || is_integer(type))) series.push_back({collective, type, op});
      }
    }
    if (series.size() == before) {
      throw UsageError(
          fmt::format("{} takes integers, not {}. Add '-d int32'.", tutti_op_name(ops[0]), tutti_type_name(types[0])));
    }
  }
  return series;
}

std::optional<int> number_from(const po::variables_map& given, const char* option, int least) {
  if (given.count(option) == 0) return std::nullopt;
  const int value = given[option].as<int>();
  if (value < least) throw UsageError(fmt::format("--{} is {}, but must be at least {}.", option, value, least));
  return value;
}

void read_sizes(const po::variables_map& given, Options& options) {
  options.min_bytes = launcher::parse_bytes("--minbytes", given["minbytes"].as<std::string>());
  options.max_bytes = launcher::parse_bytes("--maxbytes", given["maxbytes"].as<std::string>());
  if (given["maxbytes"].defaulted()) options.max_bytes = std::max(options.max_bytes, options.min_bytes);
  if (given["minbytes"].defaulted()) options.min_bytes = std::min(options.min_bytes, options.max_bytes);
  if (options.min_bytes > options.max_bytes) {
    throw UsageError(
        fmt::format("--minbytes is {}, which is more than --maxbytes, {}.", options.min_bytes, options.max_bytes));
  }
  options.factor = *number_from(given, "stepfactor", 2);
}

}  // namespace

std::optional<Options> parse_options(const launcher::Arguments& arguments) {
  const auto line = launcher::parse_command_line(arguments, describe_options(), {kIntroduction, kExamples});
  if (!line) return std::nullopt;
  const po::variables_map& given = line->options;
  const auto word = [&](const char* option) { return given[option].as<std::string>(); };

  Options options;
  options.series = list_series(choose_collectives(line->operands), choose_types(word("datatype")),
                               choose_values("operator", word("op"), names_of(tutti_op_name, TUTTI_OP_COUNT)));
  read_sizes(given, options);
  options.iterations = number_from(given, "iters", 1);
  options.warmup_iterations = *number_from(given, "warmup_iters", 0);
  options.rounds = *number_from(given, "rounds", 1);
  options.checks = *number_from(given, "check", 0);
  options.root = number_from(given, "root", 0);
  const size_t placement = choose("placement", word("placement"), {"out", "in", "both"});
  options.out_of_place = placement != 1;
  options.in_place = placement != 0;
  options.tutti_memory = choose("memory", word("memory"), {"malloc", "tutti"}) == 1;
  options.compare_mpi = given.count("compare") > 0 && choose("library", word("compare"), {"mpi"}) == 0;
  if (given.count("brief") > 0 && given.count("json") > 0) throw UsageError("give either --brief or --json.");
  if (given.count("brief") > 0) options.format = Format::kBrief;
  if (given.count("json") > 0) options.format = Format::kJson;
  if (given.count("html") != 0) options.html_file = given["html"].as<std::string>();
  if (given.count("html") != 0 && options.html_file.empty()) throw UsageError("--html needs the name of a file.");
  return options;
}

}  // namespace tutti::bench
