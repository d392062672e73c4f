/* Usage: nccl_program [SCENARIO...]. Without names it runs all but those for RCCL. */
#include "program.h"

#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DEADLINE_SECONDS = 120 };

static struct {
  pthread_barrier_t barrier;
  ncclUniqueId id;
} * shared;

int reserved_port;

void meet(void) { pthread_barrier_wait(&shared->barrier); }

ncclUniqueId share_id(int maker, int rank) {
  if (rank == maker) OK(ncclGetUniqueId(&shared->id));
  meet();
  const ncclUniqueId id = shared->id;
  meet();
  return id;
}

ncclComm_t join(int rank) {
  ncclComm_t comm = NULL;
  OK(ncclCommInitRank(&comm, RANKS, share_id(RANKS - 1, rank), rank));
  return comm;
}

int sum_over(ncclComm_t comm, int value) {
  OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, NULL));
  return value;
}

/* Bound but not listening: no other program is given the port, and a tracker can still listen on it. */
static void reserve_port(void) {
  const int holder = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  EXPECT(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0);
  EXPECT(bind(holder, (struct sockaddr*)&address, length) == 0);
  EXPECT(getsockname(holder, (struct sockaddr*)&address, &length) == 0);
  reserved_port = ntohs(address.sin_port);
}

static void share_memory(void) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  EXPECT(shared != MAP_FAILED);
  pthread_barrierattr_t attributes;
  pthread_barrierattr_init(&attributes);
  pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared->barrier, &attributes, RANKS);
}

typedef struct {
  const char* name;
  void (*body)(int rank);
  int processes;
} Scenario;

#define SCENARIO(name, processes) \
  { #name, name, processes }

static const Scenario scenarios[] = {
    SCENARIO(every_type_and_operator_reduces, RANKS),
    SCENARIO(every_collective_moves_its_blocks, RANKS),
    SCENARIO(exchanges_complete_in_any_order, RANKS),
    SCENARIO(sends_read_what_their_buffers_held_at_the_start, RANKS),
    SCENARIO(the_last_of_overlapping_receives_wins, RANKS),
    SCENARIO(a_short_send_does_not_wait_for_its_receive, RANKS),
    SCENARIO(premul_sum_scales_each_rank, RANKS),
    SCENARIO(integer_average_divides_the_wrapped_sum, RANKS),
    SCENARIO(the_setting_compresses_long_averages, RANKS),
    SCENARIO(rccl_all_to_alls_move_their_blocks, RANKS),
    SCENARIO(rccl_moves_float8_but_does_not_reduce_it, RANKS),
    SCENARIO(children_outlive_their_parent, RANKS),
    SCENARIO(a_lineage_has_any_length, RANKS),
    SCENARIO(survivors_shrink_without_a_dead_rank, RANKS),
    SCENARIO(a_pair_grows_by_a_newcomer, RANKS),
    SCENARIO(abort_fails_only_the_calls_that_need_that_rank, RANKS),
    SCENARIO(different_counts_are_an_error, RANKS),
    SCENARIO(comm_id_names_the_meeting_place, RANKS),
    SCENARIO(non_blocking_calls_report_progress, RANKS),
    SCENARIO(one_thread_drives_all_ranks, 1),
    SCENARIO(abort_ends_an_init_and_a_call, 1),
    SCENARIO(bad_input_is_refused, 1),
    SCENARIO(memory_registers_with_many_communicators, 1),
};

static void run(const Scenario* scenario) {
  printf("%s\n", scenario->name);
  fflush(stdout);
  pid_t children[RANKS] = {0};
  for (int rank = 0; rank < scenario->processes; ++rank) {
    children[rank] = fork();
    EXPECT(children[rank] >= 0);
    if (children[rank] != 0) continue;
    alarm(DEADLINE_SECONDS);
    scenario->body(rank);
    exit(0);
  }
  for (int left = scenario->processes, status = 0; left > 0; --left) {
    const pid_t ended = wait(&status);
    for (int rank = 0; rank < scenario->processes; ++rank) {
      if (children[rank] == ended) children[rank] = 0;
      if (status != 0 && children[rank] != 0) kill(children[rank], SIGKILL);
    }
    EXPECT(status == 0);
  }
}

int main(int argc, char** argv) {
  share_memory();
  reserve_port();
  int named_count = 0;
  for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; ++i) {
    int is_named = 0;
    for (int argument = 1; argument < argc; ++argument) is_named |= strcmp(argv[argument], scenarios[i].name) == 0;
    named_count += is_named;
    if (is_named || (argc == 1 && strncmp(scenarios[i].name, "rccl", 4) != 0)) run(&scenarios[i]);
  }
  EXPECT(named_count == argc - 1);
  return 0;
}
