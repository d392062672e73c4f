// Usage: pair_rank FIRST SECOND
// Once the file `go` exists, those two ranks exchange numbers until the file `stop` does. The others only wait for
// that.
#include <unistd.h>

#include <chrono>

#include "jobs/report.h"

namespace {

using tutti::test::check;

bool exists(const char* file) { return access(file, F_OK) == 0; }

void await(const char* file) {
  while (!exists(file)) usleep(5000);
}

long microseconds() { return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1); }

void talk(int rank, int peer, bool leads) {
  for (int step = 1; step != 0; usleep(20000)) {
    if (leads) step = exists("stop") ? 0 : step + 1;
    tutti_result_t result = TUTTI_SUCCESS;
    for (const bool sends : {leads, !leads}) {
      if (result != TUTTI_SUCCESS) break;
      result = sends ? tutti_send(&step, 1, TUTTI_INT32, peer, tutti_world(), nullptr)
                     : tutti_recv(&step, 1, TUTTI_INT32, peer, tutti_world(), nullptr);
    }
    std::printf("rank %d %s at %ld\n", rank, result == TUTTI_SUCCESS ? "made a step" : "gave up", microseconds());
    check(result);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  setvbuf(stdout, nullptr, _IOLBF, 0);
  const int first = std::atoi(argv[1]), second = std::atoi(argv[2]);
  int rank = 0;
  check(tutti_init(nullptr));
  check(tutti_group_rank(tutti_world(), &rank));
  std::printf("rank %d has pid %d\n", rank, getpid());
  await("go");
  if (rank == first || rank == second) talk(rank, first + second - rank, rank == first);
  await("stop");
  check(tutti_finalize());
  std::puts("passed");
}
