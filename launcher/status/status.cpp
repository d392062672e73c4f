// `tutti status`: what a running job is doing and what it waits for, or what it was doing when it failed.
#include <fmt/format.h>

#include "../command_line.h"
#include "health/history_file.h"
#include "jobs.h"
#include "views.h"

namespace tutti::status {
namespace {

constexpr const char* status_introduction = R"(Usage: tutti status [FOLDER] [OPTION...]

Asks your running jobs that have a rank on this host what their ranks are doing, and names the rank or link that the
others wait for. With a FOLDER, explains a failed job from the files that it wrote to TUTTI_HISTORY_DIR.
)";
constexpr const char* status_examples = R"(Examples:
  tutti status
  tutti status --watch
  tutti status --prometheus > tutti.prom
  tutti status --json history/
)";

constexpr launcher::Option status_options[] = {
    {"job", "ID", "Only the job whose id starts with this"},
    {"watch", nullptr, "Show a view that is drawn again every second, until the job ends"},
    {"prometheus", nullptr, "Print the counters in Prometheus's text format"},
    {"json", nullptr, "Print one JSON document, with every rank's recent calls"},
};

Answers read_histories(const std::string& folder, std::string_view prefix) {
  Answers answers;
  for (JobReport& job : read_history_folder(folder, prefix)) {
    const auto size = static_cast<int>(job.ranks.size());
    answers.jobs.push_back({std::move(job), size});
  }
  if (answers.jobs.empty())
    throw std::runtime_error(
        "that folder holds no such history. A job writes one on failure, if TUTTI_HISTORY_DIR is set.");
  return answers;
}

}  // namespace
}  // namespace tutti::status

tutti::launcher::ExitCode tutti::launcher::run_status(const Arguments& arguments) {
  using namespace status;
  const std::optional<CommandLine> line =
      parse_command_line(arguments, describe(status_options), {status_introduction, status_examples});
  if (!line) return exit_success;
  const bool watches = line->has("watch"), is_scraped = line->has("prometheus"), is_json = line->has("json");
  if (line->operands.size() > 1) throw UsageError("give at most one folder.");
  if (int{watches} + int{is_scraped} + int{is_json} > 1)
    throw UsageError("give only one of --watch, --prometheus and --json.");
  if (!line->operands.empty() && (watches || is_scraped))
    throw UsageError("--watch and --prometheus ask running jobs, so they take no folder.");
  const std::string prefix = to_lower(line->text("job"));

  const StatusWish wish = is_json ? StatusWish::all_reports : is_scraped ? StatusWish::counters : StatusWish::overview;
  Answers answers = line->operands.empty() ? ask_jobs(prefix, wish) : read_histories(line->operands[0], prefix);
  // A collector runs between jobs too, and must then replace the last one's series with none.
  const bool may_be_empty = is_scraped && prefix.empty();
  if (answers.jobs.empty() && answers.problems.empty() && !may_be_empty)
    throw std::runtime_error(
        "no such job of yours has a rank on this host. Run it where a rank runs, as the job's user.");
  if (watches) {
    watch_jobs(prefix, std::move(answers));
    return exit_success;
  }

  for (const std::string& problem : answers.problems) fmt::print(stderr, "tutti status: {}\n", problem);
  if (is_json) {
    print_json(answers.jobs);
  } else if (is_scraped) {
    fmt::print("{}", prometheus_text_of(answers.jobs));
  } else {
    for (const JobStatus& job : answers.jobs) fmt::print("{}{}", &job == answers.jobs.data() ? "" : "\n", text_of(job));
  }
  return answers.problems.empty() ? exit_success : exit_failure;
}
