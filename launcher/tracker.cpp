// `tutti tracker`: the tracker alone, for schedulers that start the workers themselves.
#include "tracker.h"

#include <boost/program_options/value_semantic.hpp>
#include <cstdio>
#include <cstring>

#include "command_line.h"
#include "process.h"
#include "words.h"

namespace tutti::launcher {
namespace {

namespace po = boost::program_options;

constexpr const char* introduction = R"(Usage: tutti tracker [OPTION...]

Runs the tracker at which ranks meet without MPI, and prints TUTTI_TRACKER=ADDRESS once it listens. Start each worker
with that variable, and with the same TUTTI_SECRET as the tracker. Without one, a tracker beyond loopback admits only
workers that have the same key file, ~/.tutti/key.
)";

constexpr const char* examples = R"(Example:
  export TUTTI_SECRET=$(openssl rand -hex 16)
  tutti tracker -n 2 --host 127.0.0.1 --port 9091 &
  for worker in 1 2; do TUTTI_TRACKER=127.0.0.1:9091 ./app & done

Exit codes: 0 the work is done, 1 the job failed, 2 bad usage, 128 plus the number of a signal that cut it short.
)";

void check(tutti_result_t result) {
  if (result != TUTTI_SUCCESS) throw std::runtime_error(tutti_last_error());
}

po::options_description describe_options() {
  po::options_description options("Options", 110);
  auto add = options.add_options();
  add("ranks,n", po::value<int>()->value_name("N"), "How many workers; by default their WORLD_SIZE says");
  add("host", po::value<std::string>()->value_name("ADDRESS"),
      "Where to listen; by default as TUTTI_SOCKET_IFNAME says");
  add("port", po::value<int>()->value_name("PORT"), "By default a free one, within TUTTI_PORT_RANGE");
  add("order", po::value<std::string>()->value_name("KEY"),
      "Give ranks by host (the default) or by task (TUTTI_TASK_ID)");
  add("until", po::value<std::string>()->value_name("EVENT"), "End at finalize (the default), at init, or on a signal");
  add("timeout", po::value<int>()->value_name("SECONDS"), "Fail unless all workers have joined by then");
  return options;
}

// The result borrows from `options`.
tutti_tracker_config_t read_config(const po::variables_map& options) {
  const auto number = [&](const char* name, int least, int most) {
    if (options.count(name) == 0) return 0;
    const int value = options[name].as<int>();
    if (value >= least && value <= most) return value;
    throw UsageError(fmt::format("--{} is {}, but must be from {} to {}.", name, value, least, most));
  };
  const auto choice = [&](const char* name, const char* kind, const std::vector<std::string>& known) {
    return options.count(name) == 0 ? 0 : choose(kind, options[name].as<std::string>(), known);
  };
  tutti_tracker_config_t config = TUTTI_TRACKER_CONFIG_INIT;
  if (options.count("host") > 0) config.host = options["host"].as<std::string>().c_str();
  config.port = number("port", 0, UINT16_MAX);
  config.size = number("ranks", 1, 1 << 20);
  config.timeout_seconds = number("timeout", 1, 1'000'000'000);
  config.order = static_cast<tutti_tracker_order_t>(choice("order", "order", {"host", "task"}));
  config.until = static_cast<tutti_tracker_until_t>(choice("until", "event", {"finalize", "init", "signal"}));
  return config;
}

}  // namespace

Tracker start_tracker(const tutti_tracker_config_t& config) {
  tutti_tracker_t tracker = nullptr;
  check(tutti_tracker_create(&config, &tracker));
  return Tracker(tracker);
}

std::string address_of(const Tracker& tracker) {
  const char* address = nullptr;
  check(tutti_tracker_address(tracker.get(), &address));
  return address;
}

ExitCode run_tracker(const Arguments& arguments) {
  const std::optional<CommandLine> line = parse_command_line(arguments, describe_options(), {introduction, examples});
  if (!line) return exit_success;
  refuse_extra_operands(line->operands);
  const tutti_tracker_config_t config = read_config(line->options);
  const Signals signals;
  const Tracker tracker = start_tracker(config);
  fmt::print("TUTTI_TRACKER={}\n", address_of(tracker));
  std::fflush(stdout);
  for (int done = 0; done == 0; check(tutti_tracker_wait(tracker.get(), 0.1, &done))) {
    const std::optional<Signal> signal = signals.next();
    if (!signal || !signal->asks_to_stop()) continue;
    if (config.until == TUTTI_TRACKER_UNTIL_DESTROYED) return exit_success;
    fmt::print(stderr, "tutti tracker: ended by signal {} ({}).\n", signal->number, strsignal(signal->number));
    return static_cast<ExitCode>(128 + signal->number);
  }
  return exit_success;
}

}  // namespace tutti::launcher
