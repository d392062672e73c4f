// `tutti run`: turns the command line into a job.
#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/mman.h>

#include <algorithm>
#include <filesystem>

#include "../command_line.h"
#include "../words.h"
#include "bootstrap/launch.h"
#include "host_options.h"
#include "hosts.h"
#include "job.h"
#include "nccl_library.h"
#include "shim.h"
#include "slurm.h"
#include "support/environment.h"
#include "support/secret.h"
#include "support/settings.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

namespace po = boost::program_options;

constexpr const char* introduction = R"(Usage: tutti run [OPTION...] PROGRAM [ARGUMENT...]

Starts the ranks of a job through srun or mpirun, or on this host by itself. Options end at PROGRAM, whose arguments
reach every host unchanged.
)";

constexpr const char* examples =
    R"(Hosts are separated by commas in --hosts, and by lines in --hostfile, which may have # comments:
  node1                        One slot, and one more each time that it is repeated
  node1:4  or  node1 4         Four slots, and four more if it is repeated. MPICH's binding= and ifhn= are ignored
  node1 slots=4 max_slots=8    Open MPI's form, which may not be repeated
  rack[1-2]-n[01-04,07]:4      Slurm's form
A name has only letters, digits, dots, dashes and underscores, so users and ports belong in ~/.ssh/config. Under Slurm
it may be a node's name or address, or localhost. A job has at most 1,048,576 slots, and a host file 32 MiB.

Ranks fill the hosts in order. Hosts that are named once each and without counts share any number of ranks evenly, as
do oversubscribed ones up to max_slots. Without hosts the launcher places the ranks. A rank table puts each rank_id on
its server's host_ip, or else server_ip, or else server_id.

Each rank gets these variables. All launchers but Open MPI's pass the rest of the environment too.
  RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT
  PATH, LD_LIBRARY_PATH, PYTHONPATH, TUTTI_*, NCCL_*, UCX_*, FI_*, OFI_NCCL_*, SHARP_*, MLX5_*, RDMAV_*, IBV_*
  RANK_ID, RANK_SIZE, DEVICE_ID, RANK_TABLE_FILE, with a rank table
  PYTHONUNBUFFERED, with --tag-output or --output-dir

Examples:
  tutti run -n 4 python train.py --epochs 3
  tutti run -n 8 --nccl ./all_reduce_perf
  tutti run --hosts a:4,b:4 --net ib --tag-output ./app
  tutti run -n 16 --hostfile hosts.txt --dry-run ./app

Exit codes: that of the first rank to fail, 128 plus the number of a signal, 1 no launcher or library, 2 bad usage.
)";

constexpr Option run_options[] = {
    {"ranks,n", "N", "How many ranks; by default one for each slot of the hosts"},
    {"hosts,H", "LIST", "Hosts and their slots, as in a:4,b:4 or node[01-16]:8"},
    {"hostfile", "FILE", "A host file in Open MPI's, MPICH's or plain form"},
    {"rank-table", "FILE", "MindSpore's JSON rank table"},
    {"oversubscribe", nullptr, "Allow more ranks than the hosts have slots"},
    {"net", "PLUGIN", "The network plugin, such as ib, ucx or socket"},
    {"torch", nullptr, "Make PyTorch's default backend, and gloo, Tutti's"},
    {"nccl", nullptr, "Run a program that was built for NCCL or RCCL on Tutti"},
    {"env,x", "NAME[=VALUE]", "Pass this variable to the ranks too; may be repeated", true},
    {"bind", "HOW", "near (the rank's GPU or adapter; the default) or none"},
    {"survive", nullptr, "Let the other ranks go on when one dies"},
    {"respawn", "N", "Start up to N replacements for ranks that die; they call tutti_join"},
    {"tag-output", nullptr, "Start each line of output with its rank"},
    {"output-dir", "FOLDER", "Write each rank's output to rank-N.out and rank-N.err there"},
    {"master-addr", "HOST", "MASTER_ADDR; by default the host of rank 0"},
    {"master-port", "PORT", "MASTER_PORT; by default a random one from 20000 to 29999"},
    {"launcher", "NAME", "auto (the default), mpirun, srun, local, or a launcher's path"},
    {"launcher-option", "WORD", "Add a word to the launcher's options; may be repeated", true},
    {"dry-run", nullptr, "Print the command, and start nothing"},
};

// Parts the options from the program, whose own options are none of ours.
std::pair<Arguments, Arguments> split_at_program(const Arguments& arguments, const po::options_description& options) {
  Arguments ours;
  auto word = arguments.begin();
  while (word != arguments.end() && word->starts_with('-') && *word != "-") {
    // mpirun's spelling.
    const std::string option = *word == "-np" ? "-n" : *word;
    ++word;
    if (option == "--") break;
    ours.push_back(option);
    const po::option_description* known =
        options.find_nothrow(option.starts_with("--") ? option.substr(2) : option, false);
    if (known == nullptr || known->semantic()->max_tokens() == 0 || word == arguments.end()) continue;
    // Joined, a value may look like an option.
    if (!word->empty()) ours.back() = fmt::format("--{}={}", known->long_name(), *word++);
  }
  return {ours, {word, arguments.end()}};
}

Arguments values_of(const CommandLine& line, const char* name) {
  return line.has(name) ? line.options[name].as<Arguments>() : Arguments{};
}

void place(Job& job, const CommandLine& options) {
  if (options.has("hosts") + options.has("hostfile") + options.has("rank-table") > 1) {
    throw UsageError("give only one of --hosts, --hostfile and --rank-table.");
  }
  std::optional<int> size;
  if (options.has("ranks")) size = checked_number("-n", "the number of ranks", options.text("ranks"), 1);
  Placement placement;
  if (options.has("rank-table")) {
    placement = read_rank_table(options.text("rank-table"));
    if (size && *size != std::ssize(placement.hosts)) {
      throw UsageError(
          fmt::format("-n is {}, but the rank table has {}. Leave -n out.", *size, placement.hosts.size()));
    }
  } else if (options.has("hosts")) {
    placement = place_ranks(parse_host_list(options.text("hosts")), size, job.oversubscribes);
  } else if (options.has("hostfile")) {
    placement = place_ranks(read_host_file(options.text("hostfile")), size, job.oversubscribes);
  } else if (!size) {
    throw UsageError("say how many ranks to start with -n, or where with --hosts, --hostfile or --rank-table.");
  }
  job.orders.size = size.value_or(static_cast<int>(placement.hosts.size()));
  job.orders.devices = std::move(placement.devices);
  job.hosts = std::move(placement.hosts);
}

// Below the ports that the kernel hands out, so that no connection takes it before rank 0 does.
int pick_master_port() {
  for (int tries = 1;; ++tries) {
    const int port = 20000 + static_cast<int>(random_value<uint32_t>() % 10000);
    const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
    if (bind(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 || tries == 100)
      return port;
  }
}

void choose_master(Job& job, const CommandLine& options) {
  Orders& orders = job.orders;
  orders.origin = host_name();
  orders.master_address = options.text("master-addr");
  if (orders.master_address.empty() && !std::all_of(job.hosts.begin(), job.hosts.end(), is_this_host)) {
    orders.master_address = is_this_host(job.hosts[0]) ? orders.origin : job.hosts[0];
  }
  orders.master_port =
      options.has("master-port") ? options.number("master-port", 1, UINT16_MAX, 0) : pick_master_port();
}

std::string quote(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("_./,=+-:%@").find(letter) != std::string::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + '\'';
}

// Puts what the options set into this process's environment. Returns it as a shell would write it before a command.
std::string export_variables(Job& job, const CommandLine& options) {
  Arguments entries = values_of(options, "env");
  if (options.has("net")) entries.push_back("TUTTI_NET_PLUGIN=" + options.text("net"));
  if (options.has("torch")) entries.emplace_back("TUTTI_TORCH=1");
  // The shims add to it, so it must be the same under every launcher.
  if (job.orders.replaces_nccl && !variable("LD_PRELOAD").empty()) job.exported.emplace_back("LD_PRELOAD");
  if (job.replacements > 0) entries.push_back(fmt::format("TUTTI_RESPAWN={}", job.replacements));
  if (options.has("rank-table"))
    entries.push_back("RANK_TABLE_FILE=" + std::filesystem::absolute(options.text("rank-table")).string());
  // Otherwise srun, also where mpirun starts it, waits in silence for the CPUs of the step around it.
  if (is_within_slurm_step()) entries.emplace_back("SLURM_OVERLAP=1");
  std::string assignments;
  for (const std::string& entry : entries) {
    const std::string name = entry.substr(0, entry.find('='));
    const auto is_allowed = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    if (name.empty() || std::isdigit(name[0]) != 0 || !std::all_of(name.begin(), name.end(), is_allowed)) {
      throw UsageError(fmt::format("-x takes NAME or NAME=VALUE, and {:?} is no name.", name));
    }
    job.exported.push_back(name);
    if (name == entry) {
      if (std::getenv(name.c_str()) == nullptr)
        throw UsageError(fmt::format("-x names {0}, which is not set. Write {0}=VALUE.", name));
      continue;
    }
    if (name == "TUTTI_SECRET") throw UsageError("other users can read a command line. Export TUTTI_SECRET instead.");
    const std::string value = entry.substr(name.size() + 1);
    setenv(name.c_str(), value.c_str(), 1);
    assignments += fmt::format("{}={} ", name, quote(value));
  }
  // Once here is better than once from every rank.
  const Settings settings(environ, nullptr);
  if (const std::optional<Error>& problem = settings.problem()) throw UsageError(problem->what());
  return assignments;
}

// Unsets the variables by which the new ranks would take themselves for members of a job around this one.
void leave_outer_job() {
  if (has_tracker_of_outer_job() || !variable("TUTTI_JOIN").empty()) unsetenv("TUTTI_TRACKER");
  for (const char* name : {"RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT",
                           "TORCHELASTIC_USE_AGENT_STORE", "TUTTI_JOIN", "TUTTI_RESPAWN", "TUTTI_LAUNCHER_SOCKET"})
    unsetenv(name);
}

Job plan_job(const CommandLine& options, Arguments program) {
  if (program.empty()) throw UsageError("name the program to run, as in 'tutti run -n 4 ./app'.");
  if (options.has("tag-output") && options.has("output-dir"))
    throw UsageError("give either --tag-output or --output-dir.");
  Job job{.launcher_options = values_of(options, "launcher-option"),
          .oversubscribes = options.has("oversubscribe"),
          .survives = options.has("survive"),
          .replacements = options.number("respawn", 0, 1'000'000'000, 0)};
  job.orders.reports_death = job.outlives_a_rank();
  job.orders.program = std::move(program);
  job.orders.binds = choose("binding", options.text("bind", "near"), {"near", "none"}) == 0;
  job.orders.tags_output = options.has("tag-output");
  job.orders.replaces_nccl = options.has("nccl");
  if (job.orders.replaces_nccl) find_nccl_library();
  if (options.has("output-dir")) job.orders.output_folder = std::filesystem::absolute(options.text("output-dir"));
  place(job, options);
  choose_master(job, options);
  return job;
}

// Returns the text that the launcher must find at `file_path`, and adds to `assignments` as export_variables does.
std::string hand_over_placement(Job& job, const std::string& file_path, std::string& assignments) {
  if (job.orders.launcher == LauncherKind::local) return "";
  HostOptions options = host_options(job, file_path);
  job.host_options = std::move(options.words);
  job.orders.slurm_layout = std::move(options.slurm_layout);
  if (options.splits_hosts) count_local_ranks(job.hosts, job.orders.local_ranks, job.orders.local_sizes);
  for (const std::string& entry : move_long_lists(job.orders)) {
    const size_t equals = entry.find('=');
    setenv(entry.substr(0, equals).c_str(), entry.c_str() + equals + 1, 1);
    assignments += entry + ' ';
  }
  return std::move(options.file_text);
}

void print_commands(Job job, std::string assignments) {
  const std::string host_file = hand_over_placement(job, "/dev/fd/3", assignments);
  for (Arguments& command : commands_of(job)) {
    std::transform(command.begin(), command.end(), command.begin(), quote);
    // No host's name starts with a dot.
    fmt::print("{}{}{}\n", assignments, join(command, " "), host_file.empty() ? "" : " 3<<.\n" + host_file + '.');
  }
}

int start_job(Job job) {
  // In memory, so that not even SIGKILL leaves it behind.
  const Descriptor host_file = Descriptor::checked(memfd_create("tutti-hosts", MFD_CLOEXEC), "create a host file");
  const std::string path = fmt::format("/proc/{}/fd/{}", getpid(), host_file.get());
  if (std::string unused; !write_all(host_file.get(), hand_over_placement(job, path, unused)))
    fail_system("write the launcher's host file");
  // A tracker of the user's would not know a new secret.
  const bool meets_elsewhere = !job.has_own_tracker() && !variable("TUTTI_TRACKER").empty();
  if (!meets_elsewhere && trim(variable("TUTTI_SECRET")).empty())
    setenv("TUTTI_SECRET", to_hex(random_value<Secret>()).c_str(), 1);
  // Other launchers send it unencrypted.
  if (job.orders.launcher != LauncherKind::local) setenv("TUTTI_SECRET_EXPOSED", "1", 1);
  setenv(saved_path_variable, variable("PATH").c_str(), 1);
  return supervise(std::move(job));
}

}  // namespace

ExitCode run_job(const Arguments& arguments) {
  if (!arguments.empty() && arguments[0] == shim_option) {
    return static_cast<ExitCode>(run_shim(decode_orders({arguments.begin() + 1, arguments.end()})));
  }
  const po::options_description description = describe(run_options);
  auto [ours, program] = split_at_program(arguments, description);
  const std::optional<CommandLine> line = parse_command_line(ours, description, {introduction, examples});
  if (!line) return exit_success;
  const CommandLine& options = *line;
  Job job = plan_job(options, std::move(program));
  leave_outer_job();
  const std::string assignments = export_variables(job, options);
  choose_launcher(job, options.text("launcher", "auto"));
  // Once, so that all ranks get the same and Slurm's controller is not asked by each.
  if (std::string& master = job.orders.master_address; job.orders.launcher == LauncherKind::slurm && !master.empty())
    master = address_of_slurm_node(master);
  if (!options.has("dry-run")) return static_cast<ExitCode>(start_job(std::move(job)));
  print_commands(std::move(job), assignments);
  return exit_success;
}

}  // namespace tutti::launcher
