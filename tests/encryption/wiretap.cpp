// Usage: wiretap COMMAND...
// Runs the command, and then names each word like MARK-DATA that eth0 carried meanwhile. For a pretend host.
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

void insist(bool holds, const char* action) {
  if (holds) return;
  std::perror(action);
  std::exit(2);
}

}  // namespace

int main(int, char** arguments) {
  const int tap = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  // The kernel keeps all packets until the command has ended.
  const int room = 64 << 20;
  if (tap < 0 || setsockopt(tap, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room) != 0) return 77;
  const sockaddr_ll place{AF_PACKET, htons(ETH_P_ALL), static_cast<int>(if_nametoindex("eth0"))};
  insist(place.sll_ifindex != 0 && bind(tap, reinterpret_cast<const sockaddr*>(&place), sizeof place) == 0, "tap eth0");

  pid_t child = 0;
  int status = 0;
  insist(posix_spawnp(&child, arguments[1], nullptr, nullptr, arguments + 1, environ) == 0, "start the command");
  insist(waitpid(child, &status, 0) == child, "wait");

  std::string traffic, packet(1 << 20, '\0');
  for (ssize_t bytes = 0; (bytes = recv(tap, packet.data(), packet.size(), 0)) > 0;)
    traffic.append(packet, 0, static_cast<size_t>(bytes));
  tpacket_stats counts{};
  socklen_t length = sizeof counts;
  insist(getsockopt(tap, SOL_PACKET, PACKET_STATISTICS, &counts, &length) == 0 && counts.tp_drops == 0, "keep up");
  for (const char* word : {"MARK-DATA", "MARK-CONTROL", "MARK-TRACKER", "MARK-REDUCER"}) {
    if (traffic.find(word) != std::string::npos) std::printf("saw %s\n", word);
  }
  std::printf("%zu KiB passed\n", traffic.size() >> 10);
  return status == 0 ? 0 : 1;
}
