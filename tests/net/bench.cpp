// tutti-net-bench: two processes on this host exchange messages through a plugin, and through a bare TCP socket for
// comparison. Trials of the two alternate, so that both see the same load.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "plugin_host.h"

namespace tutti::net_test {
namespace {

constexpr int trial_count = 15;

struct Options {
  std::string plugin;
  std::string ip = "127.0.0.1";
  size_t slice_bytes = 0;  // 0: the plugin's own.
  size_t min_bytes = 8;
  size_t max_bytes = 64 << 20;
};

void require(bool success, const char* what) {
  if (!success) throw std::runtime_error(std::string(what) + ": " + std::strerror(errno));
}

// Without this, two processes that share a core would each wait a whole time slice for the other.
void yield_now_and_then() {
  static unsigned polls = 0;
  if (++polls % 128 == 0) sched_yield();
}

// Sends the first bytes of `out` and receives into those of `in`, both at once.
using Transfer = std::function<void(size_t send_bytes, size_t receive_bytes)>;

Transfer through_plugin(tutti_net_connection_t* connection, const Buffer& out, const Buffer& in, size_t slice_bytes) {
  return [connection, &out, &in, slice_bytes](size_t send_bytes, size_t receive_bytes) {
    const char header[TUTTI_NET_HEADER_BYTES] = {};
    tutti_net_request_t *send = nullptr, *receive = nullptr;
    for (size_t sent = 0, received = 0; sent < send_bytes || received < receive_bytes || send || receive;) {
      yield_now_and_then();
      if (send && done(net->test(connection, send))) send = nullptr;
      if (const size_t bytes = std::min(slice_bytes, send_bytes - sent); !send && bytes != 0) {
        if (done(net->isend(connection, header, out.data() + sent, bytes, out.memory(), &send))) sent += bytes;
      }
      if (receive && done(net->test(connection, receive))) receive = nullptr;
      tutti_net_message_t message;
      if (!receive && received < receive_bytes && done(net->probe(connection, &message))) {
        if (done(net->irecv(connection, in.data() + received, in.memory(), &receive))) received += message.bytes;
      }
    }
  };
}

// No framing, and the system's defaults apart from TCP_NODELAY.
Transfer through_socket(int socket, const Buffer& out, const Buffer& in) {
  return [socket, &out, &in](size_t send_bytes, size_t receive_bytes) {
    const auto moved = [](ssize_t result) {
      require(result > 0 || (result < 0 && errno == EAGAIN), "the other process has gone");
      return static_cast<size_t>(std::max<ssize_t>(result, 0));
    };
    for (size_t sent = 0, got = 0; sent < send_bytes || got < receive_bytes;) {
      yield_now_and_then();
      if (sent < send_bytes) sent += moved(send(socket, out.data() + sent, send_bytes - sent, MSG_DONTWAIT));
      if (got < receive_bytes) got += moved(recv(socket, in.data() + got, receive_bytes - got, MSG_DONTWAIT));
    }
  };
}

// Microseconds for one exchange, or for half a round trip.
double trial(const Transfer& transfer, bool ping_pong, bool leads, size_t bytes) {
  const size_t rounds = std::clamp<size_t>((8 << 20) / bytes, 1, 50);
  transfer(1, 1);
  const auto start = std::chrono::steady_clock::now();
  for (size_t i = 0; i < rounds; ++i) {
    if (ping_pong) transfer(leads ? bytes : 0, leads ? 0 : bytes);
    transfer(ping_pong && leads ? 0 : bytes, ping_pong && !leads ? 0 : bytes);
  }
  const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(ping_pong ? 2 * rounds : rounds);
}

void measure(const Options& options, int socket, bool leads) {
  load_plugin(options.plugin);
  Endpoint endpoint;
  const Buffer out(options.max_bytes, &endpoint), in(options.max_bytes, &endpoint);
  std::memset(out.data(), 1, out.size());
  std::memset(in.data(), 0, in.size());
  Connection connection(endpoint, leads, options.ip);
  join_over(socket, connection);
  const size_t slice_bytes = options.slice_bytes ? options.slice_bytes : endpoint.properties().slice_bytes;
  const Transfer transfers[] = {through_plugin(connection.get(), out, in, slice_bytes),
                                through_socket(socket, out, in)};
  if (leads) {
    std::printf("Median microseconds of %d trials\n%10s %12s %12s %12s %12s\n", trial_count, "bytes", "exchange",
                "(bare TCP)", "one way", "(bare TCP)");
  }
  for (size_t bytes = options.min_bytes; bytes <= options.max_bytes; bytes *= 2) {
    double times[4][trial_count];
    for (int i = 0; i < trial_count; ++i) {
      for (int column = 0; column < 4; ++column)
        times[column][i] = trial(transfers[column % 2], column > 1, leads, bytes);
    }
    if (!leads) continue;
    std::printf("%10zu", bytes);
    for (auto& column : times) {
      std::sort(column, column + trial_count);
      std::printf(" %12.2f", column[trial_count / 2]);
    }
    std::printf("\n");
    std::fflush(stdout);
  }
  repeat_until("disconnect", [&] { return connection.disconnect(true); });
}

std::pair<int, int> tcp_pair() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0), caller = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  require(bind(listener, generic, size) == 0 && listen(listener, 1) == 0, "cannot listen on 127.0.0.1");
  require(getsockname(listener, generic, &size) == 0 && connect(caller, generic, size) == 0, "cannot connect");
  const int callee = accept(listener, nullptr, nullptr);
  close(listener);
  for (const int end : {caller, callee}) {
    require(setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "cannot set TCP_NODELAY");
  }
  return {caller, callee};
}

Options parse(int argc, char** argv) {
  const std::runtime_error usage(
      "usage: tutti-net-bench PLUGIN_PATH [--ip=ADDRESS] [--min=BYTES] [--max=BYTES] [--slice=BYTES]");
  Options options;
  const std::map<std::string, size_t*> sizes{
      {"--min", &options.min_bytes}, {"--max", &options.max_bytes}, {"--slice", &options.slice_bytes}};
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i], name = argument.substr(0, argument.find('='));
    const std::string value = argument.substr(std::min(name.size() + 1, argument.size()));
    if (argument[0] != '-' && options.plugin.empty()) {
      options.plugin = argument;
    } else if (name == "--ip") {
      options.ip = value;
    } else if (!sizes.count(name) || value.find_first_not_of("0123456789") != value.npos ||
               (*sizes.at(name) = std::strtoull(value.c_str(), nullptr, 10)) == 0) {
      throw std::runtime_error(usage);
    }
  }
  if (options.plugin.empty() || options.min_bytes > options.max_bytes) throw std::runtime_error(usage);
  return options;
}

int run(const Options& options) {
  std::signal(SIGPIPE, SIG_IGN);
  const auto [caller, callee] = tcp_pair();
  const pid_t child = fork();
  require(child >= 0, "cannot start the second process");
  if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
  close(child ? callee : caller);
  measure(options, child ? caller : callee, child != 0);
  int status = 0;
  if (child) waitpid(child, &status, 0);
  return status == 0 ? 0 : 1;
}

}  // namespace
}  // namespace tutti::net_test

int main(int argc, char** argv) {
  try {
    return tutti::net_test::run(tutti::net_test::parse(argc, argv));
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
  }
}
