// `tutti tracker`: the tracker alone, for schedulers that start the workers themselves.
#include "tracker.h"

#include <cstdio>
#include <cstring>

#include "command_line.h"
#include "process.h"
#include "words.h"

namespace tutti::launcher {
namespace {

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

constexpr Option tracker_options[] = {
    {"ranks,n", "N", "How many workers; by default their WORLD_SIZE says"},
    {"host", "ADDRESS", "Where to listen; by default as TUTTI_SOCKET_IFNAME says"},
    {"port", "PORT", "By default a free one, within TUTTI_PORT_RANGE"},
    {"order", "KEY", "Give ranks by host (the default) or by task (TUTTI_TASK_ID)"},
    {"until", "EVENT", "End at finalize (the default), at init, or on a signal"},
    {"timeout", "SECONDS", "Fail unless all workers have joined by then"},
};

// The result borrows from `line`.
tutti_tracker_config_t read_config(const CommandLine& line) {
  tutti_tracker_config_t config = TUTTI_TRACKER_CONFIG_INIT;
  if (line.has("host")) config.host = line.options["host"].as<std::string>().c_str();
  config.port = line.number("port", 0, UINT16_MAX, 0);
  config.size = line.number("ranks", 1, 1 << 20, 0);
  config.timeout_seconds = line.number("timeout", 1, 1'000'000'000, 0);
  config.order = static_cast<tutti_tracker_order_t>(choose("order", line.text("order", "host"), {"host", "task"}));
  config.until = static_cast<tutti_tracker_until_t>(
      choose("event", line.text("until", "finalize"), {"finalize", "init", "signal"}));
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
  const std::optional<CommandLine> line =
      parse_command_line(arguments, describe(tracker_options), {introduction, examples});
  if (!line) return exit_success;
  refuse_extra_operands(line->operands);
  const tutti_tracker_config_t config = read_config(*line);
  const Signals signals;
  const Tracker tracker = start_tracker(config);
  fmt::print("TUTTI_TRACKER={}\n", address_of(tracker));
  std::fflush(stdout);
  bool has_outlived_a_job = false;
  for (int done = 0; done == 0 || has_outlived_a_job;) {
    if (has_outlived_a_job) {
      wait_for_any({signals.fd()}, {});
    } else if (const tutti_result_t result = tutti_tracker_wait(tracker.get(), 0.1, &done); result != TUTTI_SUCCESS) {
      if (config.until != TUTTI_TRACKER_UNTIL_DESTROYED || (result == TUTTI_ERROR_TIMEOUT && line->has("timeout")))
        check(result);
      fmt::print(stderr, "tutti tracker: {} It goes on for the next job.\n", tutti_last_error());
      has_outlived_a_job = true;
    }
    const std::optional<Signal> signal = signals.next();
    if (!signal || !signal->asks_to_stop()) continue;
    if (config.until == TUTTI_TRACKER_UNTIL_DESTROYED) return exit_success;
    fmt::print(stderr, "tutti tracker: ended by signal {} ({}).\n", signal->number, strsignal(signal->number));
    return static_cast<ExitCode>(128 + signal->number);
  }
  return exit_success;
}

}  // namespace tutti::launcher
