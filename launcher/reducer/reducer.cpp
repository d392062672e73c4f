// `tutti reducer`: a reduction server, for clusters whose switches cannot reduce.
#include <sys/resource.h>

#include <algorithm>
#include <cstdio>

#include "../command_line.h"
#include "../process.h"
#include "peers/endpoints.h"
#include "server.h"
#include "support/input_file.h"
#include "support/settings.h"
#include "support/text.h"
#include "support/user_key.h"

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

constexpr const char* reducer_examples =
    R"(It serves any number of jobs. --listen '*' takes every address. The secret file is read at the start, and may
hold 10,000 secrets in 1 MiB. However long the messages are, each connected rank takes 256 KiB, and each set of ranks
that reduce together 256 KiB more. A set that would exceed --memory is refused.

Example:
  export TUTTI_SECRET=$(openssl rand -hex 16)
  tutti reducer --port 9400        # on spare0 and spare1, with that secret
  mpirun -x TUTTI_SECRET -x TUTTI_REDUCERS=spare0:9400,spare1:9400 ./app

Exit codes: 0 ended by a signal such as SIGTERM, 1 failure, 2 bad usage.
)";

constexpr Option reducer_options[] = {
    {"listen", "ADDRESS", "Where to listen; by default as TUTTI_SOCKET_IFNAME says"},
    {"port", "PORT", "By default, or with 0, a free one within TUTTI_PORT_RANGE"},
    {"secret-file", "FILE", "Also serve jobs with these secrets, one on each line"},
    {"memory", "MIB", "Most memory for the buffers of all groups; 1024 by default"},
};

std::vector<Secret> read_keys(const CommandLine& line, const Settings& settings) {
  std::vector<Secret> keys;
  if (line.has("secret-file")) {
    const std::string path = line.text("secret-file");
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
      parse_command_line(arguments, describe(reducer_options), {reducer_introduction, reducer_examples});
  if (!line) return exit_success;
  refuse_extra_operands(line->operands);
  const int port = line->number("port", 0, UINT16_MAX, 0);
  const auto memory_bytes = static_cast<size_t>(line->number("memory", 1, 1 << 20, 1024)) << 20;
  const Settings settings(environ, nullptr);
  if (const std::optional<Error>& problem = settings.problem()) throw Error(*problem);
  std::vector<Secret> keys = read_keys(*line, settings);

  allow_all_descriptors();
  const Signals signals;
  const Ports ports = port == 0 ? parse_ports(settings.text("TUTTI_PORT_RANGE")) : Ports{port, port};
  Post post = open_post("reducer", line->text("listen"), ports, settings.text("TUTTI_SOCKET_IFNAME"));
  if (keys.empty())
    keys.push_back(reducer::key_of(settings.flag("TUTTI_ENCRYPT") ? user_key() : secret_to_demand("", post)));
  reducer::Server server(std::move(post.sockets), std::move(keys), memory_bytes);
  announce(post.address);
  for (;;) {
    server.run_until(signals.fd());
    if (const std::optional<Signal> signal = signals.next(); signal && signal->asks_to_stop()) return exit_success;
  }
}

}  // namespace tutti::launcher
