// Usage: dying_rank SETTING...
// Rank 1 of two that meet at a tracker. It dies at the first message from rank 0, which a thread cannot do.
#include <tutti/tutti.h>

#include <csignal>

int main(int, char** arguments) {
  const tutti_config_t config{sizeof config, TUTTI_BOOTSTRAP_TRACKER, nullptr, 1, 2, arguments + 1};
  if (tutti_init(&config) != TUTTI_SUCCESS) return 1;
  if (tutti_recv(nullptr, 0, TUTTI_UINT8, 0, tutti_world(), nullptr) != TUTTI_SUCCESS) return 1;
  return std::raise(SIGKILL);
}
