// One rank of the jobs that jobs_test.sh starts. It links no MPI, so Tutti starts it. Usage: job_worker SCENARIO
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "jobs/report.h"
#include "runtime/exercise.h"

namespace {

using tutti::test::check;
using tutti::test::exercise;
using tutti::test::exercise_all;
using tutti::test::require;

int own_rank() {
  int rank = 0;
  check(tutti_group_rank(tutti_world(), &rank));
  return rank;
}

double seconds_on(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

long peak_kibibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

// As Docker's default profile does.
void forbid_cross_memory_attach() {
  sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{std::size(rules), rules};
  const bool is_set =
      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
  require(is_set ? "" : "cannot install a seccomp filter");
}

void run_collectives() {
  int local_size = 0;
  check(tutti_group_local_size(tutti_world(), &local_size));
  std::printf("pid %d shares its host with %d\n", getpid(), local_size - 1);
  require(exercise_all(tutti_world(), {0, 3, 1031, 40009}));
  tutti_group_t half = nullptr;
  check(tutti_group_split(tutti_world(), own_rank() % 2, -own_rank(), &half));
  require(exercise_all(half, {77}));
}

void forbid_attach_midway() {
  require(exercise_all(tutti_world(), {40009}));
  forbid_cross_memory_attach();
  require(exercise_all(tutti_world(), {40009}));
}

void init_again() {
  require(exercise({}, tutti_world()));
  check(tutti_finalize());
  check(tutti_init(nullptr));
  require(exercise({}, tutti_world()));
}

void show_world() {
  int size = 1;
  check(tutti_all_reduce(&size, &size, 1, TUTTI_INT32, TUTTI_SUM, tutti_world(), nullptr));
  std::printf("rank %d of %d\n", own_rank(), size);
  std::fflush(stdout);
}

// Rank 0 runs $CHILD in mid-job, and again between finalize and another init.
void run_child() {
  const bool is_parent = own_rank() == 0;
  require(!is_parent || std::system(getenv("CHILD")) == 0 ? "" : "the child failed");
  check(tutti_finalize());
  require(!is_parent || std::system(getenv("CHILD")) == 0 ? "" : "the child failed");
  check(tutti_init(nullptr));
  show_world();
}

// As setproctitle does.
void overwrite_first_environment() {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    char* first = std::exchange(*entry, strdup(*entry));
    std::fill_n(first, std::strlen(first), '\0');
  }
}

void send_once_and_leave() {
  int value = own_rank() == 0 ? 42 : 0;
  check(tutti_broadcast(&value, &value, 1, TUTTI_INT32, 0, tutti_world(), nullptr));
  require(value == 42 ? "" : "the broadcast is wrong");
  // The others are still there to see how the root leaves.
  if (own_rank() != 0) usleep(100000);
}

void fork_a_child() {
  void* memory = nullptr;
  check(tutti_mem_alloc(&memory, 100));
  *static_cast<int*>(memory) = 42;
  tutti_group_t world = tutti_world();
  if (fork() == 0) {
    const bool is_cut_off =
        tutti_barrier(world, nullptr) == TUTTI_ERROR_STALE_HANDLE && tutti_finalize() != TUTTI_SUCCESS;
    _exit(is_cut_off && tutti_mem_free(memory) == TUTTI_SUCCESS ? 0 : 1);
  }
  int status = 1;
  wait(&status);
  require(status == 0 && *static_cast<int*>(memory) == 42 ? "" : "the child reached into its parent");
  require(exercise({}, world));
}

void die_and_leave_a_child() {
  if (fork() == 0) {
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    sleep(8);
    _exit(0);
  }
  kill(getpid(), SIGKILL);
}

// Rank 1 dies during one of the others' queued calls.
void lose_a_rank(void (*die)()) {
  tutti_stream_t stream = nullptr;
  check(tutti_stream_create(&stream));
  std::vector<float> data(1 << 20);
  check(tutti_barrier(tutti_world(), nullptr));
  tutti_result_t result = TUTTI_SUCCESS;
  for (int call = 0; call < 2000 && result == TUTTI_SUCCESS; ++call) {
    result = tutti_all_reduce(data.data(), data.data(), data.size(), TUTTI_FLOAT32, TUTTI_SUM, tutti_world(), stream);
  }
  if (own_rank() == 1) {
    usleep(50000);
    die();
  }
  if (result == TUTTI_SUCCESS) result = tutti_stream_wait(stream);
  require(result == TUTTI_SUCCESS ? "the calls succeeded" : "");
  std::printf("survivor: %s\n", tutti_last_error());
  tutti_stream_destroy(stream);
}

// Makes calls until the file that STOP_FILE names exists. Rank 1 sits out while PAUSE_FILE does.
void run_until_told() {
  std::printf("rank %d has pid %d\n", own_rank(), getpid());
  std::vector<int> data(100000);
  for (bool announced = false; data[0] == 0; announced = true) {
    while (own_rank() == 1 && access(getenv("PAUSE_FILE"), F_OK) == 0) usleep(10000);
    data[0] = access(getenv("STOP_FILE"), F_OK) == 0 ? 1 : 0;
    check(tutti_all_reduce(data.data(), data.data(), data.size(), TUTTI_INT32, TUTTI_MAX, tutti_world(), nullptr));
    if (!announced) std::printf("rank %d runs\n", own_rank());
    std::fflush(stdout);
    usleep(2000);
  }
}

// Makes checked calls, short and long, until the file that STOP_FILE names exists.
void make_steps() {
  for (int step = 0, stops = 0; stops == 0; ++step) {
    for (const size_t count : {1, 700, 100000}) require(exercise({.count = count}, tutti_world()));
    stops = access(getenv("STOP_FILE"), F_OK) == 0 ? 1 : 0;
    check(tutti_all_reduce(&stops, &stops, 1, TUTTI_INT32, TUTTI_MAX, tutti_world(), nullptr));
    std::printf(step == 0 ? "rank %d runs\n" : "rank %d made a step\n", own_rank());
    std::fflush(stdout);
    usleep(20000);
  }
}

// Rank 1 is stopped while rank 0 sends to it in two groups, and aborts the one whose data is stuck.
void abort_beside_a_paused_peer() {
  const int pid = getpid();
  int pids[2] = {}, kept = own_rank() == 0 ? 42 : 0;
  tutti_group_t side = nullptr;
  tutti_stream_t stream = nullptr;
  std::vector<char> data(16 << 20);
  check(tutti_group_split(tutti_world(), 0, 0, &side));
  check(tutti_stream_create(&stream));
  check(tutti_all_gather(&pid, pids, 1, TUTTI_INT32, side, nullptr));
  if (own_rank() == 1) raise(SIGSTOP);
  if (own_rank() == 0) {
    while (std::system(("grep -q '^State:.T' /proc/" + std::to_string(pids[1]) + "/status").c_str()) != 0)
      usleep(10000);
  }
  check(tutti_broadcast(&kept, &kept, 1, TUTTI_INT32, 0, tutti_world(), nullptr));
  if (own_rank() == 0) {
    check(tutti_broadcast(data.data(), data.data(), data.size(), TUTTI_UINT8, 0, side, stream));
    usleep(500000);
    check(tutti_group_abort(side, "given up"));
    require(tutti_stream_wait(stream) == TUTTI_ERROR_ABORTED ? "" : "the call was not aborted");
    data = std::vector<char>();
    kill(pids[1], SIGCONT);
  }
  require(kept == 42 ? "" : "a message was lost");
  require(exercise({.count = 100000}, tutti_world()));
  tutti_stream_destroy(stream);
}

// As run_until_told, but after a failure the ranks try to go on as a smaller group.
void shrink_after_a_failure() {
  std::printf("rank %d has pid %d\nrank %d runs\n", own_rank(), getpid(), own_rank());
  std::fflush(stdout);
  while (tutti_barrier(tutti_world(), nullptr) == TUTTI_SUCCESS) usleep(2000);
  tutti_group_t survivors = nullptr;
  int size = 0;
  if (tutti_group_shrink(tutti_world(), &survivors) == TUTTI_SUCCESS) {
    require(exercise({}, survivors));
    check(tutti_group_size(survivors, &size));
    std::printf("rank %d goes on with %d\n", own_rank(), size);
  } else {
    std::printf("rank %d stops: %s\n", own_rank(), tutti_last_error());
  }
  std::fflush(stdout);
}

void count_cpu_of_barriers() {
  check(tutti_barrier(tutti_world(), nullptr));
  const double before = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
  for (int i = 0; i < 1000; ++i) check(tutti_barrier(tutti_world(), nullptr));
  const double used = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - before;
  require(used < 0.5 ? "" : "1000 barriers took " + std::to_string(used) + " s of CPU");
}

// The caller computes on the one core that the stream's thread has too, and the peer is late.
void overlap_on_one_core() {
  tutti_stream_t stream = nullptr;
  check(tutti_stream_create(&stream));
  std::vector<int> data(1 << 20, 1);
  if (own_rank() == 1) usleep(500000);
  const double process_before = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - seconds_on(CLOCK_THREAD_CPUTIME_ID);
  check(tutti_all_reduce(data.data(), data.data(), data.size(), TUTTI_INT32, TUTTI_SUM, tutti_world(), stream));
  for (int done = 0; done == 0;) check(tutti_stream_test(stream, &done));
  const double others = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - seconds_on(CLOCK_THREAD_CPUTIME_ID) - process_before;
  require(data == std::vector<int>(data.size(), 2) ? "" : "the sum is wrong");
  require(others < 0.15 ? "" : "Tutti's threads used " + std::to_string(others) + " s of CPU");
  check(tutti_stream_destroy(stream));
}

void measure_memory() {
  int size = 0;
  check(tutti_group_size(tutti_world(), &size));
  const size_t count = size_t{24} << 20;
  const size_t block = count / static_cast<size_t>(size);
  std::vector<float> in(count, 1);
  std::vector<float> out(count, 1);
  const long before = peak_kibibytes();
  check(tutti_all_reduce(in.data(), in.data(), count, TUTTI_FLOAT32, TUTTI_SUM, tutti_world(), nullptr));
  check(tutti_reduce_scatter(in.data(), out.data(), block, TUTTI_FLOAT32, TUTTI_SUM, tutti_world(), nullptr));
  check(tutti_all_to_all(in.data(), in.data(), block, TUTTI_FLOAT32, tutti_world(), nullptr));
  check(tutti_all_gather(in.data(), out.data(), block, TUTTI_FLOAT32, tutti_world(), nullptr));
  check(tutti_reduce(in.data(), out.data(), count, TUTTI_FLOAT32, TUTTI_SUM, 0, tutti_world(), nullptr));
  const long growth = peak_kibibytes() - before;
  std::printf("grew by %ld KiB\n", growth);
  require(growth < 24 << 10 ? "" : "too much memory");
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> scenarios{
      {"collectives", run_collectives},
      {"collectives-without-attach", run_collectives},
      {"forbid-attach-midway", forbid_attach_midway},
      {"init-again", init_again},
      {"parent-and-child", init_again},
      {"world", show_world},
      {"run-child", run_child},
      {"killed", [] { lose_a_rank([] { kill(getpid(), SIGKILL); }); }},
      {"exits", [] { lose_a_rank([] { _exit(0); }); }},
      {"orphan", [] { lose_a_rank(die_and_leave_a_child); }},
      {"fork", fork_a_child},
      {"send-once", send_once_and_leave},
      {"until-told", run_until_told},
      {"steps", make_steps},
      {"abort-beside-pause", abort_beside_a_paused_peer},
      {"shrink", shrink_after_a_failure},
      {"shrink-and-die", [] { shrink_after_a_failure(), raise(SIGKILL); }},
      {"barriers", count_cpu_of_barriers},
      {"overlap", overlap_on_one_core},
      {"memory", measure_memory},
  };
  const std::string name = argc == 2 ? argv[1] : "";
  require(scenarios.contains(name) ? "" : "unknown scenario");
  if (name == "collectives-without-attach") forbid_cross_memory_attach();
  const bool has_child = name == "parent-and-child" && fork() != 0;
  if (getenv("WORKER_SETS_TITLE") != nullptr) overwrite_first_environment();
  check(tutti_init(nullptr));
  scenarios.at(name)();
  check(tutti_finalize());
  if (has_child) wait(nullptr);
  std::fputs("passed\n", stdout);
}
