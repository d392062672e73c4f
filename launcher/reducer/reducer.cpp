// `tutti reducer`: a reduction server, for clusters whose switches cannot reduce.
#include <sys/resource.h>

#include <algorithm>
#include <boost/program_options/value_semantic.hpp>
#include <cstdio>

#include "../command_line.h"
#include "../process.h"
#include "peers/admission.h"
#include "server.h"
#include "support/input_file.h"
#include "support/settings.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

// Each join is tried against every secret.
constexpr size_t most_secrets = 10000;
constexpr size_t most_secret_file_bytes = 1 << 20;

constexpr const char* reducer_introduction = R"(Usage: tutti reducer [OPTION...]

Reduces for the jobs that name it in TUTTI_REDUCERS, and prints TUTTI_REDUCERS=ADDRESS once it listens. Run it on hosts
without ranks. A job must have its TUTTI_SECRET, or one from --secret-file. With neither, it must have the same key
file, ~/.tutti/key.
)";

constexpr const char* reducer_examples = R"(Example:
  export TUTTI_SECRET=$(openssl rand -hex 16)
  tutti reducer --port 9400        # on spare0 and spare1, with that secret
  mpirun -x TUTTI_SECRET -x TUTTI_REDUCERS=spare0:9400,spare1:9400 ./app

Exit codes: 0 ended by a signal such as SIGTERM, 1 failure, 2 bad usage.
)";

boost::program_options::options_description describe_reducer_options() {
  using boost::program_options::value;
  boost::program_options::options_description options("Options", 110);
  auto add = options.add_options();
  add("listen", value<std::string>()->value_name("ADDRESS"), "Where to listen; by default as TUTTI_SOCKET_IFNAME says");
  add("port", value<int>()->value_name("PORT"), "By default, or with 0, a free one within TUTTI_PORT_RANGE");
  add("secret-file", value<std::string>()->value_name("FILE"), "Also serve jobs with these secrets, one on each line");
  add("memory", value<int>()->value_name("MIB"), "Most memory for the buffers of all groups; 1024 by default");
  return options;
}

int number_option(const CommandLine& line, const char* name, int least, int most, int otherwise) {
  const int number = line.options.count(name) == 0 ? otherwise : line.options[name].as<int>();
  if (number >= least && number <= most) return number;
  throw UsageError(fmt::format("--{} is {}, but must be from {} to {}.", name, number, least, most));
}

std::vector<Secret> read_keys(const CommandLine& line, const Settings& settings) {
  std::vector<Secret> keys;
  if (line.options.count("secret-file") > 0) {
    const auto& path = line.options["secret-file"].as<std::string>();
    std::string text = read_input_file(path, "the secrets in", most_secret_file_bytes);
    std::replace(text.begin(), text.end(), '\r', '\n');
    const std::vector<std::string> secrets = split(text, '\n');
    if (secrets.empty()) fail(TUTTI_ERROR_SETTING, "{} holds no secret. Write one on each line.", printable(path));
    if (secrets.size() > most_secrets) {
      fail(TUTTI_ERROR_SETTING, "{} holds more than the limit of {} secrets. Check that it is the right file.",
           printable(path), most_secrets);
    }
    for (const std::string& secret : secrets) keys.push_back(reducer::key_of(secret));
  }
  if (const std::string secret = settings.text("TUTTI_SECRET"); !secret.empty())
    keys.push_back(reducer::key_of(secret));
  return keys;
}

Post open_reducer_post(const CommandLine& line, int port, const Settings& settings) {
  const std::string host = line.options.count("listen") == 0 ? "" : line.options["listen"].as<std::string>();
  const Ports ports = port == 0 ? parse_ports(settings.text("TUTTI_PORT_RANGE")) : Ports{port, port};
  return open_post("reducer", host, ports, settings.text("TUTTI_SOCKET_IFNAME"));
}

// Every leader of every group takes one.
void allow_all_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Only one address goes into the list, where each entry takes a shard.
void announce(const std::string& addresses) {
  if (addresses.find(',') != std::string::npos) fmt::print(stderr, "tutti reducer: listening on {}.\n", addresses);
  fmt::print("TUTTI_REDUCERS={}\n", split(addresses, ',').front());
  std::fflush(stdout);
}

}  // namespace

ExitCode run_reducer(const Arguments& arguments) {
  const std::optional<CommandLine> line =
      parse_command_line(arguments, describe_reducer_options(), {reducer_introduction, reducer_examples});
  if (!line) return exit_success;
  refuse_extra_operands(line->operands);
  const int port = number_option(*line, "port", 0, UINT16_MAX, 0);
  const auto memory_bytes = static_cast<size_t>(number_option(*line, "memory", 1, 1 << 20, 1024)) << 20;
  const Settings settings(environ, nullptr);
  if (const std::optional<Error>& problem = settings.problem()) throw Error(*problem);
  std::vector<Secret> keys = read_keys(*line, settings);

  allow_all_descriptors();
  const Signals signals;
  Post post = open_reducer_post(*line, port, settings);
  if (keys.empty()) keys.push_back(reducer::key_of(secret_to_demand("", post)));
  reducer::Server server(std::move(post.sockets), std::move(keys), memory_bytes);
  announce(post.address);
  for (;;) {
    server.run_until(signals.fd());
    if (const std::optional<Signal> signal = signals.next(); signal && signal->asks_to_stop()) return exit_success;
  }
}

}  // namespace tutti::launcher
