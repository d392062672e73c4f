// `tutti tracker`: the tracker alone, for schedulers that start the workers themselves.
#include <cstdio>
#include <cstring>

#include "bootstrap/tracker.h"
#include "command_line.h"
#include "process.h"
#include "support/text.h"
#include "words.h"

namespace tutti::launcher {
namespace {

constexpr const char* introduction = R"(Usage: tutti tracker [OPTION...]

Runs the tracker at which ranks meet without MPI, and prints TUTTI_TRACKER=ADDRESS once it listens. Start each worker
with that variable, and with the same TUTTI_SECRET as the tracker. Without one, a tracker beyond loopback admits only
workers that have the same key file, ~/.tutti/key. The address also serves processes that join the job later.
)";

constexpr const char* examples = R"(With --host 0.0.0.0 or :: it listens on every address.

After init it names each worker that vanishes or aborts, and goes on for the others. The exit code is then 1, unless as
many have joined as were lost. With --until signal it serves one init after another, even after a job has failed.

Example:
  export TUTTI_SECRET=$(openssl rand -hex 16)
  tutti tracker -n 2 --host 127.0.0.1 --port 9091 &
  for worker in 1 2; do TUTTI_TRACKER=127.0.0.1:9091 ./app & done

Exit codes: 0 the work is done, 1 the job failed, 2 bad usage, 128 plus the number of a signal that cut it short.
)";

constexpr Option tracker_options[] = {
    {"ranks,n", "N", "How many workers; by default their WORLD_SIZE says"},
    {"host", "ADDRESS", "Where to listen; by default as TUTTI_SOCKET_IFNAME says"},
    {"port", "PORT", "By default a free one, within TUTTI_PORT_RANGE"},
    {"order", "KEY", "Give ranks by host (the default) or by task (TUTTI_TASK_ID)"},
    {"until", "EVENT", "End at finalize (the default), at init, or on a signal"},
    {"timeout", "SECONDS", "Fail unless all workers have joined by then"},
};

tracker::Charter read_charter(const CommandLine& line, const Settings& settings) {
  tracker::Charter charter = tracker::charter_from(settings);
  charter.host = trim(line.text("host"));
  if (const int port = line.number("port", 0, UINT16_MAX, 0); port != 0) charter.ports = {port, port};
  charter.timeout = 1s * line.number("timeout", 1, 1'000'000'000, 0);
  charter.rules = {line.number("ranks", 1, tracker::most_workers, 0),
                   static_cast<tutti_tracker_order_t>(choose("order", line.text("order", "host"), {"host", "task"})),
                   static_cast<tutti_tracker_until_t>(
                       choose("event", line.text("until", "finalize"), {"finalize", "init", "signal"}))};
  charter.on_setback = [](const Error& cause) {
    write_all(STDERR_FILENO, fmt::format("tutti tracker: {} It goes on.\n", cause.what()));
  };
  return charter;
}

}  // namespace

ExitCode run_tracker(const Arguments& arguments) {
  const std::optional<CommandLine> line =
      parse_command_line(arguments, describe(tracker_options), {introduction, examples});
  if (!line) return exit_success;
  refuse_extra_operands(line->operands);
  const Settings settings(environ, nullptr);
  const tracker::Charter charter = read_charter(*line, settings);
  const Signals signals;
  const tracker::Tracker tracker(charter, settings);
  fmt::print("TUTTI_TRACKER={}\n", tracker.address());
  std::fflush(stdout);
  while (!tracker.wait(100ms)) {
    const std::optional<Signal> signal = signals.next();
    if (!signal || !signal->asks_to_stop()) continue;
    if (charter.rules.until == TUTTI_TRACKER_UNTIL_DESTROYED) return exit_success;
    fmt::print(stderr, "tutti tracker: ended by signal {} ({}).\n", signal->number, strsignal(signal->number));
    return static_cast<ExitCode>(128 + signal->number);
  }
  return exit_success;
}

}  // namespace tutti::launcher
