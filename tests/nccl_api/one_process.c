/* Scenarios whose ranks all belong to one process. */
#include <dirent.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "program.h"

static int count_descriptors(void) {
  DIR* folder = opendir("/proc/self/fd");
  int count = 0;
  while (readdir(folder) != NULL) ++count;
  closedir(folder);
  return count;
}

static void drive(const ncclComm_t* comms) {
  enum { COUNT = 100003 };
  static int values[RANKS][COUNT], received[RANKS][COUNT];
  for (int i = 0; i < RANKS * COUNT; ++i) values[i / COUNT][i % COUNT] = i;
  EACH_RANK(OK(ncclSend(values[rank], COUNT, ncclInt, (rank + 1) % RANKS, comms[rank], NULL));
            OK(ncclRecv(received[rank], COUNT, ncclInt, (rank + RANKS - 1) % RANKS, comms[rank], NULL)));
  EACH_RANK(OK(ncclAllReduce(values[rank], values[rank], COUNT, ncclInt, ncclSum, comms[rank], NULL)));
  for (int i = 0; i < RANKS * COUNT; ++i) {
    EXPECT(received[(i / COUNT + 1) % RANKS][i % COUNT] == i);
    EXPECT(values[i / COUNT][i % COUNT] == 3 * (i % COUNT) + 3 * COUNT);
  }
}

void one_thread_drives_all_ranks(int unused) {
  (void)unused;
  ncclComm_t comms[RANKS], same[RANKS], reversed[RANKS];
  OK(ncclCommInitAll(comms, RANKS, NULL));
  drive(comms);
  for (int rank = 0; rank < RANKS; ++rank) OK(ncclCommDestroy(comms[rank]));

  const int descriptors = count_descriptors();
  ncclUniqueId ids[2];
  for (int i = 0; i < 2; ++i) OK(ncclGetUniqueId(&ids[i]));
  EACH_RANK(OK(ncclCommInitRankScalable(&comms[rank], RANKS, rank, 2, ids, NULL)));
  EACH_RANK(OK(ncclCommSplit(comms[rank], 0, rank, &same[rank], NULL));
            OK(ncclCommSplit(comms[rank], 0, -rank, &reversed[RANKS - 1 - rank], NULL)));
  drive(same);
  drive(reversed);
  EACH_RANK(OK(ncclCommFinalize(comms[rank])); OK(ncclCommDestroy(comms[rank])); OK(ncclCommDestroy(same[rank]));
            OK(ncclCommDestroy(reversed[rank])));
  /* The tracker closes its sockets on its own thread. */
  for (int tries = 0; tries < 5000 && count_descriptors() > descriptors; ++tries) usleep(1000);
  EXPECT(count_descriptors() == descriptors);
}

static void* wait_for_absent_rank(void* comm) {
  int value = 0;
  EXPECT(ncclRecv(&value, 1, ncclInt, 1, comm, NULL) != ncclSuccess);
  return NULL;
}

void abort_ends_an_init_and_a_call(int unused) {
  (void)unused;
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comms[2];
  for (int rank = 0; rank < 2; ++rank)
    GIVES(ncclCommInitRankConfig(&comms[rank], RANKS, id, rank, &config), ncclInProgress, "");
  /* Either order must work. The pause makes it likely that there is a wait to end. */
  usleep(50000);
  for (int rank = 0; rank < 2; ++rank) OK(ncclCommAbort(comms[rank]));

  OK(ncclCommInitAll(comms, 2, NULL));
  pthread_t waiter;
  EXPECT(pthread_create(&waiter, NULL, wait_for_absent_rank, comms[0]) == 0);
  usleep(50000);
  OK(ncclCommAbort(comms[0]));
  pthread_join(waiter, NULL);
  int value = 0;
  GIVES(ncclRecv(&value, 1, ncclInt, 0, comms[1], NULL), ncclRemoteError, "");
  OK(ncclCommDestroy(comms[1]));
}

static void bad_init_is_refused(void) {
  ncclUniqueId id = {{0}};
  ncclComm_t comm = NULL;
  GIVES(ncclCommInitRank(&comm, 2, id, 0), ncclInvalidArgument, "did not come from Tutti's ncclGetUniqueId");
  setenv("NCCL_COMM_ID", "127.0.0.1", 1);
  GIVES(ncclGetUniqueId(&id), ncclInvalidArgument, "NCCL_COMM_ID=127.0.0.1 is no address");
  unsetenv("NCCL_COMM_ID");
  setenv("TUTTI_TIMEOUT", "soon", 1);
  GIVES(ncclCommInitAll(&comm, 1, NULL), ncclInvalidUsage, "TUTTI_TIMEOUT");
  EXPECT(comm == NULL);
  unsetenv("TUTTI_TIMEOUT");

  OK(ncclGetUniqueId(&id));
  GIVES(ncclCommInitRank(&comm, 2, id, 2), ncclInvalidArgument, "Rank 2 of 2");
  GIVES(ncclCommInitRank(NULL, 1, id, 0), ncclInvalidArgument, "`comm` is NULL");
  ncclConfig_t config = {0};
  GIVES(ncclCommInitRankConfig(&comm, 1, id, 0, &config), ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER");
  OK(ncclGroupStart());
  OK(ncclCommInitRank(&comm, 2, id, 0));
  GIVES(ncclCommInitAll(&comm, 0, NULL), ncclInvalidArgument, "ndev is 0");
  GIVES(ncclGroupEnd(), ncclInvalidArgument, "ndev is 0");
  EXPECT(comm == NULL);
  OK(ncclCommInitRank(&comm, 1, id, 0));
  OK(ncclCommDestroy(comm));
}

void bad_input_is_refused(int unused) {
  (void)unused;
  bad_init_is_refused();
  int version = 0, device = 0, own = 0, in = 1, out = 0;
  OK(ncclGetVersion(&version));
  EXPECT(version == NCCL_VERSION(2, 28, 9));
  ncclComm_t comms[2], child = NULL;
  OK(ncclCommInitAll(comms, 2, NULL));
  ncclComm_t comm = comms[0];
  OK(ncclCommCuDevice(comm, &device));
  EXPECT(device == -1);

  /* To the host, GPU memory looks like this. */
  void* unreadable = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  GIVES(ncclAllReduce(&in, unreadable, 1, ncclInt, ncclSum, comm, NULL), ncclInvalidArgument, "not host memory");
  GIVES(ncclAllReduce(NULL, &out, 1, ncclInt, ncclSum, comm, NULL), ncclInvalidArgument, "`sendbuff` is NULL");
  GIVES(ncclAllReduce(&in, &out, 1, ncclNumTypes, ncclSum, comm, NULL), ncclInvalidArgument, "ncclDataType_t");
  GIVES(ncclAllReduce(&in, &out, 1, ncclInt, ncclNumOps, comm, NULL), ncclInvalidArgument, "not an operator");
  GIVES(ncclRedOpDestroy(ncclSum, comm), ncclInvalidArgument, "built-in");
  GIVES(ncclCommShrink(comm, &own, 1, &child, NULL, NCCL_SHRINK_DEFAULT), ncclInvalidArgument, "excludes itself");
  GIVES(ncclGroupEnd(), ncclInvalidUsage, "ncclGroupStart");

  OK(ncclGroupStart());
  OK(ncclSend(&in, 1, ncclInt, 0, comm, NULL));
  OK(ncclRecv(&out, 1, ncclInt, 0, comm, NULL));
  GIVES(ncclSend(&in, 1, ncclInt, 2, comm, NULL), ncclInvalidArgument, "peer 2");
  GIVES(ncclGroupEnd(), ncclInvalidArgument, "peer 2");
  OK(ncclGroupStart());
  OK(ncclBcast(&out, 1, ncclInt, 1, comm, NULL));
  ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
  GIVES(ncclGroupSimulateEnd(&estimate), ncclInvalidUsage, "does not estimate");
  EXPECT(out == 0);
#if NCCL_VERSION_CODE >= 22809
  GIVES(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT), ncclInvalidUsage, "ncclCommRevoke: Tutti does not offer");
#endif

  GIVES(settle(comms[0]), ncclRemoteError, "peer 2");
  for (int rank = 0; rank < 2; ++rank) OK(ncclCommDestroy(comms[rank]));

  /* Rank 0's send to itself has no receive, and rank 1 must not be left waiting. */
  OK(ncclCommInitAll(comms, 2, NULL));
  comm = comms[0];
  OK(ncclGroupStart());
  OK(ncclSend(&out, 1, ncclInt, 0, comm, NULL));
  OK(ncclRecv(&in, 1, ncclInt, 0, comms[1], NULL));
  GIVES(ncclGroupEnd(), ncclInvalidArgument, "sends to itself");

  for (int rank = 0; rank < 2; ++rank) OK(ncclCommDestroy(comms[rank]));
  GIVES(ncclCommCount(comm, &out), ncclInvalidArgument, "was destroyed");
  GIVES(ncclCommDestroy(comm), ncclInvalidArgument, "was destroyed");
}

void memory_registers_with_many_communicators(int unused) {
  (void)unused;
  enum { COUNT = 8192, BYTES = COUNT * sizeof(int) };
  static int own[COUNT];
  int* buffers[RANKS] = {NULL, NULL, own};
  ncclComm_t comms[RANKS];
  OK(ncclMemAlloc((void**)&buffers[0], BYTES));
  OK(ncclCommInitAll(comms, RANKS, NULL));
  OK(ncclMemAlloc((void**)&buffers[1], BYTES));
  EXPECT(((uintptr_t)buffers[0] | (uintptr_t)buffers[1]) % NCCL_WIN_REQUIRED_ALIGNMENT == 0);

  void *handles[RANKS], *part = NULL;
  ncclWindow_t windows[RANKS];
  EACH_RANK(OK(ncclCommRegister(comms[rank], own, BYTES, &handles[rank]));
            OK(ncclCommWindowRegister(comms[rank], buffers[rank], BYTES, &windows[rank], NCCL_WIN_COLL_SYMMETRIC)));
  OK(ncclCommRegister(comms[0], own + 1, sizeof *own, &part));
  for (int i = 0; i < RANKS * COUNT; ++i) buffers[i / COUNT][i % COUNT] = i % COUNT;
  EACH_RANK(OK(ncclAllReduce(buffers[rank], buffers[rank], COUNT, ncclInt, ncclSum, comms[rank], NULL)));
  for (int i = 0; i < RANKS * COUNT; ++i) EXPECT(buffers[i / COUNT][i % COUNT] == RANKS * (i % COUNT));

  GIVES(ncclCommDeregister(comms[1], part), ncclInvalidArgument, "not a registration of this communicator");
  EACH_RANK(OK(ncclCommDeregister(comms[rank], handles[rank]));
            OK(ncclCommWindowDeregister(comms[rank], windows[rank])));
  OK(ncclCommRegister(comms[1], own, BYTES / 2, &part));
  EACH_RANK(OK(ncclCommDestroy(comms[rank])));
  for (int i = 0; i < 2; ++i) OK(ncclMemFree(buffers[i]));
  GIVES(ncclMemFree(own), ncclInvalidArgument, "did not come from ncclMemAlloc");
}
