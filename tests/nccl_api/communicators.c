/* How communicators start, have children and fail, with a process for each rank. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "program.h"

void children_outlive_their_parent(int rank) {
  ncclComm_t parent = join(rank), pair = parent, shrunk[2] = {NULL, NULL};
  OK(ncclCommSplit(parent, rank == 1 ? NCCL_SPLIT_NOCOLOR : 7, -rank, &pair, NULL));
  EXPECT((pair == NULL) == (rank == 1));
  /* Each excluded rank misses a shrink that the others make. */
  for (int excluded = 0; excluded < 2; ++excluded) {
    if (rank != excluded) OK(ncclCommShrink(parent, &excluded, 1, &shrunk[excluded], NULL, NCCL_SHRINK_DEFAULT));
  }
  EXPECT(sum_over(parent, rank) == 3);
  OK(ncclCommDestroy(parent));

  if (pair != NULL) {
    expect_place(pair, rank == 0 ? 1 : 0, 2);
    EXPECT(sum_over(pair, rank) == 2);
  }
  OK(ncclCommDestroy(pair));
  for (int excluded = 0; excluded < 2; ++excluded) {
    if (rank == excluded) continue;
    expect_place(shrunk[excluded], rank - (rank > excluded), 2);
    EXPECT(sum_over(shrunk[excluded], rank) == 3 - excluded);
    OK(ncclCommDestroy(shrunk[excluded]));
  }
}

void a_lineage_has_any_length(int rank) {
  int excluded = 2;
  ncclComm_t comm = join(rank), child = NULL;
  for (int generation = 0; generation < 130; ++generation) {
    OK(ncclCommSplit(comm, 0, rank, &child, NULL));
    OK(ncclCommDestroy(comm));
    comm = child;
  }
  if (rank != excluded) {
    OK(ncclCommShrink(comm, &excluded, 1, &child, NULL, NCCL_SHRINK_DEFAULT));
    EXPECT(sum_over(child, rank + 1) == 3);
    OK(ncclCommDestroy(child));
  }
  meet();
  OK(ncclCommDestroy(comm));
}

void survivors_shrink_without_a_dead_rank(int rank) {
  int dead = 1, value = 0;
  ncclComm_t parent = join(rank), survivors = NULL;
  meet();
  if (rank == dead) _exit(0);
  GIVES(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, parent, NULL), ncclRemoteError, "rank");
  GIVES(settle(parent), ncclRemoteError, "ncclCommGetAsyncError");
  OK(ncclCommShrink(parent, &dead, 1, &survivors, NULL, NCCL_SHRINK_ABORT));
  OK(settle(parent));
  GIVES(ncclBcast(&value, 1, ncclInt, 0, parent, NULL), ncclInvalidUsage, "NCCL_SHRINK_ABORT");
  OK(ncclCommAbort(parent));
  expect_place(survivors, rank / 2, 2);
  EXPECT(sum_over(survivors, rank + 1) == 4);
  OK(ncclCommDestroy(survivors));
}

/* These came with NCCL 2.29, and the header may be older. */
typedef ncclResult_t (*GetUniqueId)(ncclComm_t, ncclUniqueId*);
typedef ncclResult_t (*Grow)(ncclComm_t, int, const ncclUniqueId*, int, ncclComm_t*, ncclConfig_t*);

void a_pair_grows_by_a_newcomer(int rank) {
  enum { ROOT = 1, NEWCOMER = 2 };
  GetUniqueId get_unique_id = NULL;
  Grow grow = NULL;
  *(void**)&get_unique_id = dlsym(RTLD_DEFAULT, "ncclCommGetUniqueId");
  *(void**)&grow = dlsym(RTLD_DEFAULT, "ncclCommGrow");
  ncclComm_t all = join(rank), pair = NULL, grown = NULL;
  OK(ncclCommSplit(all, rank == NEWCOMER ? NCCL_SPLIT_NOCOLOR : 0, rank, &pair, NULL));
  ncclUniqueId id = {0};
  if (rank != NEWCOMER) {
    GIVES(grow(pair, 2, NULL, -1, &grown, NULL), ncclInvalidArgument, "more than the 2 members");
    GIVES(grow(pair, RANKS, NULL, -1, &grown, NULL), ncclInvalidUsage, "no unique id");
    OK(get_unique_id(pair, &id));
    GIVES(grow(pair, RANKS, &id, -1, &grown, NULL), ncclInvalidUsage, "different ones");
  }
  OK(ncclBcast(&id, sizeof id, ncclChar, ROOT, all, NULL));
  OK(grow(pair, RANKS, rank == 0 ? NULL : &id, rank == NEWCOMER ? NEWCOMER : -1, &grown, NULL));
  if (rank != NEWCOMER) EXPECT(sum_over(pair, rank + 1) == 3);
  OK(ncclCommDestroy(pair));
  OK(ncclCommDestroy(all));
  expect_place(grown, rank, RANKS);
  EXPECT(sum_over(grown, rank + 1) == 6);
  OK(ncclCommDestroy(grown));
}

/* First from a child, whose parent keeps the ranks connected, and then from that parent. */
void abort_fails_only_the_calls_that_need_that_rank(int rank) {
  enum { LEAVER = 2 };
  ncclComm_t comms[2] = {NULL, join(rank)};
  OK(ncclCommSplit(comms[1], 0, rank, &comms[0], NULL));
  for (int i = 0; i < 2; ++i) {
    int value = rank;
    OK(ncclBcast(&value, 1, ncclInt, LEAVER, comms[i], NULL));
    EXPECT(value == LEAVER);
    if (rank == LEAVER) OK(ncclCommAbort(comms[i]));
    meet();
    if (rank != LEAVER) {
      OK(ncclSend(&rank, 1, ncclInt, 1 - rank, comms[i], NULL));
      OK(ncclRecv(&value, 1, ncclInt, 1 - rank, comms[i], NULL));
      EXPECT(value == 1 - rank);
      OK(settle(comms[i]));
    }
    meet();
    if (rank != LEAVER) {
      GIVES(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comms[i], NULL), ncclRemoteError,
            i == 0 ? "has left the group: ncclCommAbort was called." : "rank 2");
      OK(ncclCommDestroy(comms[i]));
    }
    meet();
  }
}

void different_counts_are_an_error(int rank) {
  int values[42] = {0};
  ncclComm_t comm = join(rank);
  GIVES(ncclAllReduce(values, values, rank == 1 ? 41 : 42, ncclInt, ncclSum, comm, NULL), ncclInvalidUsage, "41");
  meet();
  OK(ncclCommAbort(comm));
}

void comm_id_names_the_meeting_place(int rank) {
  char address[32];
  snprintf(address, sizeof address, "127.0.0.1:%d", reserved_port);
  setenv("NCCL_COMM_ID", address, 1);
  ncclUniqueId ids[2] = {0};
  OK(ncclGetUniqueId(&ids[0]));
  for (int i = 0; i < 2; ++i) {
    ncclComm_t comm = NULL;
    OK(ncclCommInitRank(&comm, RANKS, ids[i], rank));
    EXPECT(sum_over(comm, rank) == 3);
    OK(ncclCommDestroy(comm));
  }
}

/* In the order of PyTorch's calls. */
void non_blocking_calls_report_progress(int rank) {
  ncclUniqueId ids[2];
  for (int maker = 0; maker < 2; ++maker) ids[maker] = share_id(maker, rank);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t parent = NULL, child = NULL;
  ncclResult_t state = ncclSuccess;
  /* Rank 0 comes last, so the others cannot have finished. */
  if (rank == 0) meet();
  GIVES(ncclCommInitRankScalable(&parent, RANKS, rank, 2, ids, &config), ncclInProgress, "");
  if (rank != 0) {
    OK(ncclCommGetAsyncError(parent, &state));
    EXPECT(state == ncclInProgress);
    GIVES(ncclBcast(&state, 1, ncclInt, 0, parent, NULL), ncclInvalidUsage, "still starting");
    meet();
  }
  OK(settle(parent));
  /* The early broadcast has used up a number, so the ranks agree only if this one's is refused too. */
  if (rank == 0) GIVES(ncclBcast(NULL, 1, ncclInt, 0, parent, NULL), ncclInvalidArgument, "is NULL");
  GIVES(ncclCommSplit(parent, rank % 2, 0, &child, NULL), ncclInProgress, "");
  OK(settle(parent));
  expect_place(child, rank / 2, 2 - rank % 2);
  EXPECT(sum_over(child, 5) == (rank == 1 ? 5 : 10));
  const ncclComm_t comms[] = {child, parent};
  for (int i = 0; i < 2; ++i) {
    GIVES(ncclCommFinalize(comms[i]), ncclInProgress, "");
    OK(settle(comms[i]));
    OK(ncclCommDestroy(comms[i]));
  }
}
