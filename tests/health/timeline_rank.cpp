// Usage: timeline_rank hang|busy|exit
// Each rank makes 100 all-reduces. Then rank 0 waits in a barrier to which nobody comes, or all go on for ever, or all
// exit without finalizing.
#include <sys/wait.h>
#include <unistd.h>

#include "jobs/report.h"

using tutti::test::check;

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::string mode = argv[1];
  setvbuf(stdout, nullptr, _IOLBF, 0);
  int rank = 0;
  check(tutti_init(nullptr));
  check(tutti_group_rank(tutti_world(), &rank));
  std::printf("rank %d has pid %d\n", rank, getpid());
  for (int call = 0, value = 0; call < 100 || mode == "busy"; ++call) {
    check(tutti_all_reduce(&value, &value, 1, TUTTI_INT32, TUTTI_SUM, tutti_world(), nullptr));
    if (call % 100 == 99) usleep(10000);
  }
  if (mode == "exit") {
    // The child inherits calls that are not written yet.
    if (fork() == 0) std::exit(0);
    wait(nullptr);
    return 0;
  }
  if (rank == 0) check(tutti_barrier(tutti_world(), nullptr));
  pause();
}
