// The subcommands of `tutti`. A new one declares its function here and joins the table in main.cpp.
// A subcommand returns its exit code or throws; main prints the exception and chooses the code.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

namespace tutti::launcher {

// `tutti run` also returns the exit codes of its ranks.
enum ExitCode : int { exit_success = 0, exit_failure = 1, exit_bad_usage = 2, wrong_result = 3 };

// A mistake on the command line.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using Arguments = std::vector<std::string>;

ExitCode run_bench(const Arguments& arguments);
ExitCode run_plan(const Arguments& arguments);
ExitCode run_reducer(const Arguments& arguments);
ExitCode run_report(const Arguments& arguments);
ExitCode run_job(const Arguments& arguments);
ExitCode run_status(const Arguments& arguments);
ExitCode run_topo(const Arguments& arguments);
ExitCode run_tracker(const Arguments& arguments);
ExitCode run_tune(const Arguments& arguments);

}  // namespace tutti::launcher
