// tutti-net-conformance: holds any plugin to the contract in tutti/net.h.
#include <netdb.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "conformance.h"

namespace tutti::net_test {
namespace {

constexpr int exit_skipped = 77;

bool host_has_address(const std::string& ip) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(ip.c_str(), nullptr, &hints, &found) != 0) throw std::runtime_error(ip + " is no numeric address");
  const int trial = socket(found->ai_family, SOCK_STREAM, 0);
  const bool bound = trial >= 0 && bind(trial, found->ai_addr, found->ai_addrlen) == 0;
  if (trial >= 0) close(trial);
  freeaddrinfo(found);
  return bound;
}

// The far end for the test in which a process dies. It sends one message and keeps polling.
[[noreturn]] void live_until_killed() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Endpoint endpoint({}, options.device);
  Connection connection(endpoint, true, options.ip);
  join_over(peer_socket, connection);
  Traffic traffic(connection);
  traffic.send({100});
  for (;; usleep(1000)) traffic.step();
}

int run(int argc, char** argv) {
  const std::runtime_error usage(
      "usage: tutti-net-conformance PLUGIN_PATH [--ip=ADDRESS] [--device=N] [--cycles=N] [--gtest_...]");
  bool is_peer = false;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    char extra;
    if (argument[0] != '-' && options.plugin.empty()) {
      options.plugin = argument;
    } else if (argument.starts_with("--ip=")) {
      options.ip = argument.substr(5);
    } else if (argument == "--peer") {
      is_peer = true;
    } else if (std::sscanf(argv[i], "--device=%9d%c", &options.device, &extra) != 1 &&
               std::sscanf(argv[i], "--cycles=%9d%c", &options.cycles, &extra) != 1) {
      throw std::runtime_error(usage);
    }
  }
  if (options.plugin.empty() || options.device < 0 || options.cycles < 0) throw std::runtime_error(usage);
  load_plugin(options.plugin);
  if (is_peer) live_until_killed();
  if (!host_has_address(options.ip)) {
    std::printf("Skipped: this host does not have the address %s.\n", options.ip.c_str());
    return exit_skipped;
  }
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace tutti::net_test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  try {
    return tutti::net_test::run(argc, argv);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 2;
  }
}
