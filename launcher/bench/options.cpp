#include "options.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/program_options/value_semantic.hpp>
#include <sstream>

#include "../command_line.h"
#include "../words.h"
#include "element.h"

namespace tutti::bench {
namespace {

namespace po = boost::program_options;
using launcher::choose;
using launcher::CommandLine;
using launcher::UsageError;

constexpr const char* introduction = R"(Usage: [mpirun -n RANKS] tutti bench [COLLECTIVE...] [OPTION...]

Times collectives on all ranks of the job, and checks their results.

Collectives: all_reduce (the default), reduce, broadcast, all_gather, reduce_scatter, all_to_all, gather,
scatter, all_gather_v, reduce_scatter_v, all_to_all_v, gather_v, scatter_v, sendrecv, barrier, scan,
exclusive_scan, exchange, or all (which leaves out the last three).

sendrecv passes data round a ring. exchange does so with tutti_irecv and tutti_isend. These two and barrier
always count as out of place. In a scan low ranks may run ahead, so a short scan's time is a throughput.

The last lines give each rank's growth in resident memory, during init and afterwards, without the two buffers.
Starting MPI counts towards init, except with --compare mpi, where MPI's calls count afterwards. With
--memory tutti, the peers' buffers that a rank reads count too.
)";

constexpr const char* examples = R"(Examples:
  mpirun -n 4 tutti bench all_reduce -b 1K -e 16M -f 4 -d bfloat16
  mpirun -n 2 tutti bench all_gather broadcast --compare mpi --html bench.html
  mpirun -n 2 tutti bench exchange -e 4M --open-receives 1000 --compare plain
)";

constexpr const char* tune_introduction = R"(Usage: mpirun -n RANKS tutti tune [COLLECTIVE...] [OPTION...]

Times the algorithms on the job's own hosts, and writes a table of those that beat the cost model's choice.
It times float32, small sizes first, and ignores TUTTI_ALGO and TUTTI_TUNING_FILE.

Collectives: all_reduce, reduce, broadcast, all_gather, reduce_scatter and all_to_all (the default), gather, scatter.
)";

constexpr const char* tune_examples = R"(Example:
  mpirun -n 16 tutti tune -o cluster.json
  mpirun -n 16 -x TUTTI_TUNING_FILE=cluster.json ./program
)";

auto* word(const char* name, const char* value) {
  return po::value<std::string>()->value_name(name)->default_value(value);
}
auto* number() { return po::value<int>()->value_name("N"); }

po::options_description describe_sizes(const char* smallest, int factor) {
  po::options_description options("Options", 110);
  auto add = options.add_options();
  add("minbytes,b", word("SIZE", smallest), "Smallest size; K, M and G are powers of 1024");
  add("maxbytes,e", word("SIZE", "64M"), "Largest size");
  add("stepfactor,f", number()->default_value(factor), "Factor between sizes");
  add("sizes", po::value<std::string>()->value_name("LIST"), "These sizes instead, such as 12,1000,3M");
  return options;
}

po::options_description describe_options() {
  const Options defaults;
  po::options_description options = describe_sizes("8", 2);
  auto add = options.add_options();
  add("iters,n", number(), "Calls in a round; by default as many as fill it");
  add("round-ms", number()->default_value(10), "Milliseconds in a round");
  add("warmup_iters,w", number()->default_value(defaults.warmup_iterations), "Untimed calls before the first round");
  add("rounds", number()->default_value(defaults.rounds), "Rounds, of which the median counts");
  add("datatype,d", word("TYPE", "float32"), "Such as int8, uint64 or bfloat16, a name from nccl-tests, or all");
  add("op,o", word("OP", "sum"), "sum, prod, min, max, avg, band, bor, bxor or all");
  add("root,r", number(), "Root rank; by default it moves on with every call");
  add("check,c", number()->default_value(defaults.checks), "Checked calls for each size; 0 checks nothing");
  add("placement", word("KIND", "both"), "out (of place), in (place) or both");
  add("memory", word("KIND", "malloc"), "Tutti's buffers from malloc, or from tutti (tutti_mem_alloc)");
  add("rewrite", "Write the input anew before each call, outside the timing");
  add("stream", "Queue each of Tutti's calls on a host stream, and wait for it");
  add("open-receives", number()->default_value(0), "Receives that stay open on other tags meanwhile, up to 32767");
  add("compress", po::value<std::string>()->value_name("FORMAT"),
      "Give Tutti a compressed operator: bfloat16 or int8. Results may then be off by its error bound");
  add("compare", po::value<std::string>()->value_name("RIVAL"),
      "Also time, in alternating rounds, mpi, self (for the noise), float32 (on equal bytes) or plain (without "
      "--stream, --open-receives and --compress)");
  add("floor",
      "Also time the machine alone, on two ranks that are bound to cores of one host: hand_over (a cache line, "
      "one way), line_exchange (one each way), paused_exchange (the same, with a pause between polls), "
      "memcpy, tcp_exchange (on loopback), and tcp_call (the same, with only the bytes that the collective must send)");
  add("overlap",
      "Find the share of an all-reduce that a host stream hides behind equal compute: the time saved, over "
      "that of the shorter part");
  add("algorithms",
      "Also time every algorithm that can serve the call, unless the cost model expects over 20 ms and six "
      "times the best. in_network is timed only with TUTTI_REDUCERS");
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
  static constexpr std::pair<const char*, tutti_type_t> nccl_tests_names[] = {{"half", TUTTI_FLOAT16},
                                                                              {"float", TUTTI_FLOAT32},
                                                                              {"double", TUTTI_FLOAT64},
                                                                              {"f8e4m3", TUTTI_FLOAT8_E4M3},
                                                                              {"f8e5m2", TUTTI_FLOAT8_E5M2}};
  for (const auto& [name, type] : nccl_tests_names) {
    if (word == name) return {type};
  }
  return choose_values("type", word, names_of(tutti_type_name, TUTTI_TYPE_COUNT));
}

std::vector<Collective> choose_collectives(const launcher::Arguments& words) {
  std::vector<std::string> names;
  for (const Collective& collective : all_collectives()) names.emplace_back(collective.name);
  std::vector<Collective> chosen;
  for (const std::string& word : words.empty() ? launcher::Arguments{"all_reduce"} : words) {
    const std::vector<int> indices = choose_values("collective", word, names);
    for (const int index : indices) {
      if (indices.size() == 1 || all_collectives()[index].is_among_all()) chosen.push_back(all_collectives()[index]);
    }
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
      if (collective.pattern == Pattern::barrier) break;
      for (const tutti_op_t op : ops) {
        if (collective.scans() && op == TUTTI_AVG) continue;
        if (collective.reduces() && (op < TUTTI_BAND || is_integer(type))) series.push_back({collective, type, op});
      }
    }
    if (series.size() == before) {
      if (ops[0] == TUTTI_AVG)
        throw UsageError(fmt::format("{} takes no average. Give another --op.", collective.name));
      throw UsageError(
          fmt::format("{} takes integers, not {}. Add '-d int32'.", tutti_op_name(ops[0]), tutti_type_name(types[0])));
    }
  }
  return series;
}

std::optional<int> number_from(const CommandLine& given, const char* option, int least) {
  if (!given.has(option)) return std::nullopt;
  const int value = given.options[option].as<int>();
  if (value < least) throw UsageError(fmt::format("--{} is {}, but must be at least {}.", option, value, least));
  return value;
}

std::vector<size_t> read_size_list(const CommandLine& given) {
  if (!given.options["minbytes"].defaulted() || !given.options["maxbytes"].defaulted() ||
      !given.options["stepfactor"].defaulted())
    throw UsageError("give either --sizes or a range.");
  std::vector<size_t> sizes;
  std::istringstream list(given.text("sizes") + ',');
  for (std::string size; std::getline(list, size, ',');) sizes.push_back(launcher::parse_bytes("--sizes", size));
  std::sort(sizes.begin(), sizes.end());
  return sizes;
}

std::vector<size_t> read_sizes(const CommandLine& given) {
  if (given.has("sizes")) return read_size_list(given);
  size_t min_bytes = launcher::parse_bytes("--minbytes", given.text("minbytes"));
  size_t max_bytes = launcher::parse_bytes("--maxbytes", given.text("maxbytes"));
  if (given.options["maxbytes"].defaulted()) max_bytes = std::max(max_bytes, min_bytes);
  if (given.options["minbytes"].defaulted()) min_bytes = std::min(min_bytes, max_bytes);
  if (min_bytes > max_bytes)
    throw UsageError(fmt::format("--minbytes is {}, which is more than --maxbytes, {}.", min_bytes, max_bytes));
  const size_t factor = *number_from(given, "stepfactor", 2);
  std::vector<size_t> sizes{min_bytes};
  while (max_bytes > 0 && sizes.back() <= max_bytes / factor)
    sizes.push_back(std::max<size_t>(sizes.back() * factor, 1));
  return sizes;
}

void read_comparisons(const CommandLine& given, Options& options) {
  if (given.has("compare")) {
    options.rival = static_cast<Rival>(1 + choose("rival", given.text("compare"), {"mpi", "self", "float32", "plain"}));
  }
  options.floor = given.has("floor");
  options.overlap = given.has("overlap");
  options.algorithms = given.has("algorithms");
  const bool compares = options.floor || options.rival != Rival::none;
  if ((options.overlap && options.algorithms) || (compares && (options.overlap || options.algorithms)))
    throw UsageError("--overlap and --algorithms go neither together nor with --compare or --floor.");
  const bool is_plain = !options.on_stream && options.open_receives == 0 && options.wire == 0;
  if (!is_plain && (options.overlap || options.algorithms))
    throw UsageError("--compress, --stream and --open-receives go with neither --overlap nor --algorithms.");
  if (is_plain && options.rival == Rival::plain)
    throw UsageError("--compare plain needs --stream, --open-receives or --compress, which it leaves out.");
  for (const Series& series : options.series) {
    if (options.wire != 0 && !series.is_compressible()) {
      throw UsageError(
          "--compress is for all_reduce and reduce_scatter, with sum or avg of float32, float16 or bfloat16.");
    }
    if (options.on_stream && series.collective.pattern == Pattern::exchange)
      throw UsageError("--stream cannot time exchange, whose requests take no stream. Time sendrecv instead.");
    if (options.overlap && series.collective.pattern != Pattern::all_reduce)
      throw UsageError(fmt::format("--overlap times all_reduce, not {}.", series.collective.name));
    if (options.rival == Rival::float32 && series.op >= TUTTI_BAND)
      throw UsageError(
          fmt::format("--compare float32 cannot time {}, which takes integers.", tutti_op_name(series.op)));
  }
}

}  // namespace

std::optional<Options> parse_options(const launcher::Arguments& arguments) {
  const auto line = launcher::parse_command_line(arguments, describe_options(), {introduction, examples});
  if (!line) return std::nullopt;
  const CommandLine& given = *line;

  Options options;
  options.series = list_series(choose_collectives(line->operands), choose_types(given.text("datatype")),
                               choose_values("operator", given.text("op"), names_of(tutti_op_name, TUTTI_OP_COUNT)));
  options.sizes = read_sizes(given);
  options.round_us = 1e3 * *number_from(given, "round-ms", 1);
  options.iterations = number_from(given, "iters", 1);
  options.warmup_iterations = *number_from(given, "warmup_iters", 0);
  options.rounds = *number_from(given, "rounds", 1);
  options.checks = *number_from(given, "check", 0);
  options.root = number_from(given, "root", 0);
  const size_t placement = choose("placement", given.text("placement"), {"out", "in", "both"});
  options.out_of_place = placement != 1;
  options.in_place = placement != 0;
  options.tutti_memory = choose("memory", given.text("memory"), {"malloc", "tutti"}) == 1;
  options.rewrite = given.has("rewrite");
  options.on_stream = given.has("stream");
  if (given.has("compress")) {
    options.wire =
        1 + static_cast<int>(choose("wire format", given.text("compress"), {wire_names.begin() + 1, wire_names.end()}));
  }
  options.open_receives = *number_from(given, "open-receives", 0);
  // The largest tag that every MPI has.
  if (constexpr int most_tags = 32767; options.open_receives > most_tags)
    throw UsageError(fmt::format("--open-receives is {}, but must be at most {}.", options.open_receives, most_tags));
  read_comparisons(given, options);
  if (given.has("brief") && given.has("json")) throw UsageError("give either --brief or --json.");
  if (given.has("brief")) options.format = Format::brief;
  if (given.has("json")) options.format = Format::json;
  options.html_file = given.text("html");
  if (given.has("html") && options.html_file.empty()) throw UsageError("--html needs the name of a file.");
  return options;
}

std::optional<TuneOptions> parse_tune_options(const launcher::Arguments& arguments) {
  po::options_description described = describe_sizes("64", 4);
  described.add_options()("seconds", number()->default_value(60), "The time to spend at most, roughly")(
      "output,o", word("FILE", "tutti-tuning.json"), "Where rank 0 writes the table");
  const auto line = launcher::parse_command_line(arguments, described, {tune_introduction, tune_examples});
  if (!line) return std::nullopt;
  const launcher::Arguments usual{"all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all"};
  launcher::Arguments tunable = usual;
  tunable.insert(tunable.end(), {"gather", "scatter"});
  for (const std::string& name : line->operands) choose("collective", name, tunable);

  TuneOptions options{{.warmup_iterations = 0, .rounds = 9}};
  options.timing.series =
      list_series(choose_collectives(line->operands.empty() ? usual : line->operands), {TUTTI_FLOAT32}, {TUTTI_SUM});
  options.timing.sizes = read_sizes(*line);
  options.seconds = *number_from(*line, "seconds", 1);
  options.file = line->text("output");
  if (options.file.empty()) throw UsageError("--output needs the name of a file.");
  return options;
}

}  // namespace tutti::bench
