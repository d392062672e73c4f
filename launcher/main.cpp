// The `tutti` command: finds the subcommand, and turns exceptions into messages and exit codes.
#include <fmt/core.h>
#include <tutti/tutti.h>

#include <csignal>
#include <cstdio>
#include <iostream>

#include "bench/plot.h"
#include "manual.h"
#include "support/standard_descriptors.h"
#include "support/text.h"
#include "words.h"

namespace tutti::launcher {
namespace {

struct Command {
  const char* name;
  const char* summary;
  ExitCode (*run)(const Arguments&);
};

constexpr Command all_commands[] = {
    {"bench", "Time and check collectives, alone or beside MPI", run_bench},
#ifndef TUTTI_BENCH_ONLY
    {"plan", "Show the algorithm and steps of a call on any cluster", run_plan},
    {"reducer", "Run a server that reduces for jobs, on a spare host", run_reducer},
    {"report", "Check this host, or the hosts and links of a job", run_report},
    {"run", "Start the ranks of a job, with or without MPI", run_job},
    {"status", "Show what a job is doing, why it is slow, or why it failed", run_status},
    {"topo", "Show this host's GPUs and adapters, and what joins them", run_topo},
    {"tracker", "Run the tracker at which ranks meet without MPI", run_tracker},
    {"tune", "Time the algorithms on a job's hosts, and write a tuning table", run_tune},
#endif
};

std::string overview() {
  std::string text = "Usage: tutti COMMAND [OPTION...]\n       tutti --help | --version\n\nCommands:\n";
  for (const Command& command : all_commands) text += fmt::format("  {:<10}{}\n", command.name, command.summary);
  return text +
         "\nExample:\n  mpirun -n 2 tutti bench all_reduce -b 8 -e 1M\n\n"
         "'tutti COMMAND --help' describes a command.\n"
         "Exit codes: 0 success, 1 failure, 2 bad usage, 3 wrong results.\n";
}

void print_manual() {
  print_manual_start(overview());
  for (const Command& command : all_commands) {
    fmt::print(".SS tutti {}\n", command.name);
    command.run({manual_option});
  }
  print_manual_end();
}

ExitCode run_option(const std::string& option) {
  if (option == manual_option) {
    print_manual();
  } else if (option == "--plot") {
    fmt::print("{}", bench::draw_json(std::cin));
  } else if (option == "-h" || choose("option", option, {"--help", "--version"}) == 0) {
    fmt::print("{}", overview());
  } else {
    fmt::print("tutti {}\n", tutti_version());
  }
  return exit_success;
}

const Command& find_command(const std::string& name) {
  std::vector<std::string> names;
  for (const Command& command : all_commands) names.emplace_back(command.name);
  return all_commands[choose("command", name, names)];
}

// Not through fmt::print, which throws where standard error is closed or full.
void complain(const std::string& program, std::string_view sentence, const std::string& more = {}) {
  std::fprintf(stderr, "%s: %s\n%s", program.c_str(), printable(sentence, 16 << 10).c_str(), more.c_str());
}

ExitCode run(const Arguments& arguments) {
  std::string program = "tutti";
  try {
    if (arguments.empty()) {
      fmt::print(stderr, "{}", overview());
      return exit_bad_usage;
    }
    if (arguments[0].starts_with('-')) return run_option(arguments[0]);
    const Command& command = find_command(arguments[0]);
    program += " " + arguments[0];
    return command.run({arguments.begin() + 1, arguments.end()});
  } catch (const UsageError& error) {
    complain(program, error.what(), fmt::format("See '{} --help'.\n", program));
    return exit_bad_usage;
  } catch (const std::bad_alloc&) {
    std::fprintf(stderr, "%s: Out of memory. Check free memory, `ulimit -v` and `ulimit -d`.\n", program.c_str());
    return exit_failure;
  } catch (const std::exception& error) {
    complain(program, error.what());
    return exit_failure;
  }
}

}  // namespace
}  // namespace tutti::launcher

int main(int argc, char** argv) {
  tutti::reserve_standard_descriptors();
  // A write past `ulimit -f` then fails with a reason. Unlike SIG_IGN, a handler is not passed on to other programs.
  if (std::signal(SIGXFSZ, [](int) {}) == SIG_IGN) std::signal(SIGXFSZ, SIG_IGN);
  const int code = tutti::launcher::run({argv + 1, argv + argc});
  if (std::fflush(stdout) == 0 && !std::ferror(stdout)) return code;
  std::perror("tutti: cannot write the output");
  return tutti::launcher::exit_failure;
}
