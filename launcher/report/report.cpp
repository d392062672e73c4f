// `tutti report`: why Tutti does not work on this host, or between the hosts of a job.
#include <fmt/core.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "../colour.h"
#include "../command_line.h"
#include "children.h"
#include "job.h"
#include "launch.h"
#include "print.h"
#include "probes.h"
#include "support/error.h"

namespace tutti::report {
namespace {

using launcher::ExitCode;

constexpr const char* introduction = R"(Usage: tutti report [OPTION...]

Probes every plugin, device back end and binding, and lists this host's versions, networks, limits and settings.
Under a launcher it prints one report for the job, with what differs between hosts and a test of every pair of them.
)";

constexpr const char* examples =
    R"(Options may have underscores for dashes, as in --hide_operator_status and --hide_errors_and_warnings.

Fields of the JSON document:
  document  format_version (1), status (the worst mark), hosts[], job (null for one host)
  host      name, rank, parts[], and facts by name in tutti, versions, network, limits and settings
  part      kind, name, installed, compatible (null where it is absent), detail
  fact      value, status, and perhaps advice and addresses
  job       ranks (0 where init failed), problems[], differences (by subject, then value, then hosts), pairs[]
  pair      first, second, status, and either problem or latency_seconds, forward_bytes_per_second,
            backward_bytes_per_second, high_latency and low_bandwidth

Examples:
  tutti report
  mpirun --hostfile hosts --map-by node tutti report
  tutti report --json | jq '.hosts[0].parts[] | select(.compatible == "FAIL")'

Exit codes: 0 nothing is marked FAIL, 1 something is, 2 bad usage.
What is merely absent, has no hardware or is slow gets a WARNING. In a job, ranks other than 0 exit with 0.
)";

constexpr launcher::Option report_options[] = {
    {"json", nullptr, "Print one JSON document, from which nothing is hidden"},
    {"hide-operator-status", nullptr, "Leave out the table of parts"},
    {"hide-errors-and-warnings", nullptr, "Leave out the reasons and remedies"},
    {"local", nullptr, "Report on this host alone, even under a launcher"},
    {"python", "PROGRAM", "The Python to probe; by default the package's own, or python3"},
    {"timeout", "SECONDS", "For the probes and for each pair; 10 by default"},
};

struct Request {
  Options options;
  Look look;
  bool wants_json = false;
  bool is_local = false;
};

launcher::Arguments with_dashes(launcher::Arguments arguments) {
  for (std::string& word : arguments) {
    if (word.starts_with("--")) std::replace(word.begin(), std::find(word.begin(), word.end(), '='), '_', '-');
  }
  return arguments;
}

std::optional<Request> read_request(const launcher::Arguments& arguments) {
  const auto line = launcher::parse_command_line(with_dashes(arguments), launcher::describe(report_options),
                                                 {introduction, examples});
  if (!line) return {};
  launcher::refuse_extra_operands(line->operands);

  const double seconds = line->number("timeout", 0.1, 3600.0, 10.0);
  // mpirun gives a rank a terminal even where its own output goes to a file.
  const bool has_colour = launcher::wants_colour(stdout) && !is_launched();
  return Request{
      {std::chrono::round<Duration>(std::chrono::duration<double>(seconds)), line->text("python", "python3")},
      {has_colour, !line->has("hide-operator-status"), !line->has("hide-errors-and-warnings")},
      line->has("json"),
      line->has("local")};
}

ExitCode show(const Report& report, const Request& request) {
  fmt::print("{}", request.wants_json ? to_json(report) : to_text(report, request.look));
  std::fflush(stdout);
  return report.status() == Status::fail ? launcher::exit_failure : launcher::exit_success;
}

// Only the ranks that print a report fail, since a launcher ends them all at the first failure.
ExitCode show_failed_init(const std::string& problem, const Request& request) {
  if (launched_rank().value_or(0) == 0)
    return show({{survey_host(request.options)}, Job{.problems = {"The job did not start. " + problem}}}, request);
  complain_alone(launched_rank(), problem);
  return launcher::exit_success;
}

// For calls into MPI, which nothing can interrupt: unless the result is destroyed in time, it ends the process with
// the code that `last_words` gives.
std::jthread exit_after(Duration limit, std::function<ExitCode()> last_words) {
  return std::jthread([limit, last_words = std::move(last_words)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, limit, [] { return false; });
    if (!stop.stop_requested()) _exit(last_words());
  });
}

// Empty where it worked.
std::string join_job(Launch& launch, const Request& request) {
  const std::jthread alarm = exit_after(launch.time_to_join(), [&] {
    const ExitCode code = show_failed_init(
        fmt::format("Init hung for {} s. Check that every rank runs this command, and that MPI works between rank 0's "
                    "host and the others, or raise --timeout.",
                    to_seconds(launch.time_to_join())),
        request);
    launch.linger();
    return code;
  });
  try {
    launch.join();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

ExitCode report_job(const Request& request) {
  Launch launch(request.options.limit);
  ExitCode code = launcher::exit_success;
  bool has_printed = false;
  if (const std::string problem = join_job(launch, request); !problem.empty()) {
    code = show_failed_init(problem, request);
    has_printed = code != launcher::exit_success;
  } else if (const std::optional<Report> report = survey_job(request.options)) {
    code = show(*report, request);
    has_printed = true;
  }
  const std::jthread alarm = has_printed ? exit_after(request.options.limit, [=] { return code; }) : std::jthread();
  launch.leave();
  return code;
}

}  // namespace
}  // namespace tutti::report

namespace tutti::launcher {

ExitCode run_report(const Arguments& arguments) {
  if (arguments.size() > 2 && arguments[0] == report::probe_option)
    report::run_probe({arguments.begin() + 1, arguments.end()});
  const std::optional<report::Request> request = report::read_request(arguments);
  if (!request) return exit_success;
  if (!request->is_local && report::is_launched()) return report::report_job(*request);
  return report::show({{report::survey_host(request->options)}}, *request);
}

}  // namespace tutti::launcher
