#include "question.h"

#include <fmt/core.h>

#include <algorithm>

#include "call/wire_format.h"
#include "command_line.h"
#include "context/tuning_file.h"
#include "plan/layout.h"
#include "words.h"

namespace tutti::launcher {
namespace {

constexpr const char* plan_introduction = R"(Usage: tutti plan COLLECTIVE [SIZE] [OPTION...]

Shows the algorithm that a call would take on any cluster, its rivals' predicted times, and one rank's steps.
It needs no job. SIZE, 1M by default, is that of a rank's block where a buffer has one for each, else of the buffer.

Collectives: all_reduce, reduce, broadcast, all_gather, reduce_scatter, all_to_all, gather, scatter, barrier,
scan, exclusive_scan.
)";

constexpr const char* plan_examples = R"(A plan of over 60 steps is cut to its first and last 20, in JSON too.
--verify refuses a call that may need over 4 GiB, and --gpu one of over a billion steps.

The JSON has format_version 1, and the same facts as the text. Among its fields:
  executor               The part of the runtime that runs the plan
  tuning.algorithm       What the table's rule names
  tuning.outcome         taken, other_shape, no_rule, cannot_serve, or overridden by --algo or --compress
With --gpu, also:
  launches               1, since one kernel walks the whole plan
  blocks, window_bytes   The kernel's blocks, and how much data each takes at a time
  stagger_bytes          How far the blocks are kept out of step, so that all links are busy
  slice_bytes            Half of the bytes between hosts, or within the only one, travel in slices at least this long
  busiest_adapter_bytes  The most that any adapter sends; where there are too few, neighbouring ranks share one

Examples:
  tutti plan all_reduce 16M --ranks 131072 --hosts 16384 --speed 400000
  tutti plan reduce_scatter 64K --ranks-per-host 8,8,4 --rank 16 --verify
  tutti plan all_reduce 1G --gpu --ranks 64 --hosts 8 --adapters 8
)";

constexpr int most_ranks = plan::Shape::most_ranks;

constexpr Option plan_options[] = {
    {"ranks,n", "N", "Ranks in the group; by default one for each host, or 8 on one"},
    {"hosts", "N", "Hosts, over which the ranks are spread in blocks; 1 by default"},
    {"ranks-per-host", "LIST", "Each host's ranks, such as 8,8,4, instead of --ranks and --hosts"},
    {"gpu", nullptr, "The buffers are on GPUs, one for each rank"},
    {"adapters", "N", "With --gpu, the network adapters of each host; by default one for each rank"},
    {"speed", "MBITS", "A host's link, or each adapter, in Mbit/s; 10000 by default, 400000 with --gpu"},
    {"latency", "US", "The network's latency, in microseconds; 15 by default"},
    {"cores", "N", "Cores on each host; by default one for each rank"},
    {"rails", "N", "Adapters on each host to a network that reduces"},
    {"reducers", "N", "Reduction servers; without them, --rails stands for switches that reduce"},
    {"root", "RANK", "The call's root; 0 by default"},
    {"in-place", nullptr, "Input and output are the same memory"},
    {"operator", "KIND", "built_in (the default), or the program's own: commutative or ordered"},
    {"reproducible", nullptr, "As with TUTTI_REPRODUCIBLE=1"},
    {"compress", "FORMAT", "As with TUTTI_COMPRESS, for a sum of float32: bfloat16 or int8"},
    {"algo", "NAME", "Take this algorithm instead of the best"},
    {"tuning-file", "FILE", "A table from `tutti tune`, as with TUTTI_TUNING_FILE"},
    {"rank", "RANK", "Whose steps to show; 0 by default"},
    {"all-steps", nullptr, "Do not abridge a long plan"},
    {"verify", nullptr, "Prove all ranks' plans; a fault gives exit code 3"},
    {"json", nullptr, "Print one JSON document"},
};

plan::Shape read_shape(const CommandLine& given) {
  std::vector<int> host_of_rank;
  if (given.has("ranks-per-host")) {
    if (given.has("ranks") || given.has("hosts"))
      throw UsageError("Give either --ranks-per-host, or --ranks and --hosts.");
    const std::string list = given.text("ranks-per-host");
    int host = 0;
    for (size_t begin = 0, end = 0; begin <= list.size(); begin = end + 1) {
      end = std::min(list.find(',', begin), list.size());
      const int ranks = parse_in_range("ranks-per-host", list.substr(begin, end - begin), 1, most_ranks);
      if (std::ssize(host_of_rank) + ranks > most_ranks)
        throw UsageError(fmt::format("--ranks-per-host adds up to more than {} ranks.", most_ranks));
      host_of_rank.insert(host_of_rank.end(), ranks, host++);
    }
    return plan::Shape(host_of_rank);
  }
  const int hosts = given.number("hosts", 1, most_ranks, 1);
  const int ranks = given.number("ranks", 1, most_ranks, hosts > 1 ? hosts : 8);
  if (hosts > ranks) throw UsageError(fmt::format("--hosts is {}, but there are only {} ranks.", hosts, ranks));
  for (int host = 0; host < hosts; ++host)
    host_of_rank.insert(host_of_rank.end(), ranks / hosts + (host < ranks % hosts ? 1 : 0), host);
  return plan::Shape(host_of_rank);
}

plan::Machine read_machine(const CommandLine& given, const plan::Shape& shape) {
  plan::Machine machine;
  if (given.has("speed")) machine.remote.ns_per_byte = 8000 / given.number("speed", 0.001, 1e9, 0.0);
  if (given.has("latency")) machine.remote.latency_ns = 1000 * given.number("latency", 0.0, 1e9, 0.0);
  const int cores = given.number("cores", 1, most_ranks, shape.most_on_a_host());
  machine.ranks_per_core = std::max(1.0, 1.0 * shape.most_on_a_host() / cores);
  machine.in_network.servers = given.number("reducers", 0, most_ranks, 0);
  const int least_rails = machine.in_network.servers > 0 ? 1 : 0;
  machine.in_network.rails = given.number("rails", least_rails, 1024, least_rails);
  return machine;
}

std::optional<plan::GpuMachine> read_gpus(const CommandLine& given, const PlanQuestion& question) {
  if (!given.has("gpu")) {
    if (given.has("adapters")) throw UsageError("--adapters describes a call on GPU buffers. Add --gpu.");
    return std::nullopt;
  }
  for (const char* option : {"cores", "tuning-file"}) {
    if (given.has(option))
      throw UsageError(fmt::format("--{} applies to host buffers. Leave it out, or --gpu.", option));
  }
  if (question.query.op != plan::Operator::built_in)
    throw UsageError("A program's own operator needs host buffers. Leave out --operator or --gpu.");
  plan::GpuMachine gpus{.adapters = given.number("adapters", 1, most_ranks, question.shape.most_on_a_host()),
                        .in_network = question.machine.in_network,
                        .flight_ns = question.machine.remote.latency_ns};
  if (given.has("speed")) gpus.adapter_bytes_per_ns = 1 / question.machine.remote.ns_per_byte;
  return gpus;
}

plan::Query read_query(const CommandLine& given) {
  const Arguments& operands = given.operands;
  if (operands.empty()) throw UsageError("Name a collective, such as all_reduce.");
  refuse_extra_operands(operands, 2);
  std::vector<std::string> collectives, algorithms;
  for (size_t i = 0; i < plan::collective_count; ++i)
    collectives.emplace_back(plan::name(static_cast<plan::Collective>(i)));
  for (const plan::Algorithm algorithm : plan::all_algorithms()) algorithms.emplace_back(plan::name(algorithm));

  plan::Query query{.collective = static_cast<plan::Collective>(choose("collective", operands[0], collectives))};
  if (query.collective != plan::Collective::barrier) {
    query.bytes = parse_bytes("The size", operands.size() > 1 ? operands[1] : "1M");
  } else if (operands.size() > 1) {
    throw UsageError("A barrier has no size.");
  }
  if (given.has("operator")) {
    if (!plan::reduces(query.collective))
      throw UsageError(fmt::format("{} has no operator. Leave out --operator.", plan::name(query.collective)));
    query.op = static_cast<plan::Operator>(
        choose("operator", given.text("operator"), {std::begin(operator_names), std::end(operator_names)}));
  }
  query.reproducible = given.has("reproducible");
  if (given.has("compress")) {
    if (query.reproducible || query.op != plan::Operator::built_in)
      throw UsageError("--compress goes with neither --reproducible nor a program's own operator.");
    const size_t wire = choose("wire format", given.text("compress"), {wire_names.begin(), wire_names.end()});
    query.wire_share = wire_share(static_cast<tutti_wire_t>(wire), TUTTI_FLOAT32);
  }
  if (given.has("algo")) query.forced = plan::all_algorithms()[choose("algorithm", given.text("algo"), algorithms)];
  return query;
}

}  // namespace

std::optional<PlanQuestion> read_plan_question(const Arguments& arguments) {
  const std::optional<CommandLine> line =
      parse_command_line(arguments, describe(plan_options), {plan_introduction, plan_examples});
  if (!line) return std::nullopt;
  const CommandLine& given = *line;
  PlanQuestion question{.query = read_query(given), .shape = read_shape(given)};
  question.machine = read_machine(given, question.shape);
  question.gpus = read_gpus(given, question);
  question.query.network_reduces = question.machine.in_network.rails > 0;
  const plan::Collective collective = question.query.collective;
  if (given.has("root") && !plan::only_root_has_input(collective) && !plan::only_root_has_output(collective))
    throw UsageError(fmt::format("{} has no root. Leave out --root.", plan::name(collective)));
  const int last_rank = question.shape.size() - 1;
  question.role = {.rank = given.number("rank", 0, last_rank, 0),
                   .root = given.number("root", 0, last_rank, 0),
                   .in_place = given.has("in-place")};
  if (given.has("tuning-file")) question.tuning = read_tuning_file(given.text("tuning-file"), "--tuning-file");
  question.verifies = given.has("verify");
  question.shows_all_steps = given.has("all-steps");
  question.prints_json = given.has("json");
  return question;
}

}  // namespace tutti::launcher
