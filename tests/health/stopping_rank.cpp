// Usage: stopping_rank SETTING...
// Rank 1 of two that meet at a tracker. It splits the world, makes one call, and stops, which a thread cannot do.
// Once it is continued, it closes all descriptors and stops again.
#include <tutti/tutti.h>
#include <unistd.h>

#include <csignal>

int main(int, char** arguments) {
  const tutti_config_t config{sizeof config, TUTTI_BOOTSTRAP_TRACKER, nullptr, 1, 2, arguments + 1};
  tutti_group_t pair = nullptr;
  if (tutti_init(&config) != TUTTI_SUCCESS || tutti_group_split(tutti_world(), 0, 0, &pair) != TUTTI_SUCCESS) return 1;
  if (tutti_barrier(pair, nullptr) != TUTTI_SUCCESS) return 1;
  if (tutti_recv(nullptr, 0, TUTTI_UINT8, 0, pair, nullptr) != TUTTI_SUCCESS) return 1;
  std::raise(SIGSTOP);
  closefrom(3);
  return std::raise(SIGSTOP);
}
