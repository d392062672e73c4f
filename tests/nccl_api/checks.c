#include "checks.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

void expect(int holds, const char* text, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: expected %s\n", file, line, text);
  _exit(1);
}

void expect_result(ncclResult_t result, ncclResult_t expected, const char* words, const char* text, const char* file,
                   int line) {
  if (result == expected && strstr(ncclGetLastError(NULL), words) != NULL) return;
  fprintf(stderr, "%s:%d: %s gave %d, not %d with \"%s\". The last error: %s\n", file, line, text, result, expected,
          words, ncclGetLastError(NULL));
  _exit(1);
}

ncclResult_t settle(ncclComm_t comm) {
  for (ncclResult_t state = ncclInProgress;; usleep(1000)) {
    OK(ncclCommGetAsyncError(comm, &state));
    if (state != ncclInProgress) return state;
  }
}

void expect_place(ncclComm_t comm, int rank, int size) {
  int own_rank = -1, own_size = -1;
  OK(ncclCommUserRank(comm, &own_rank));
  OK(ncclCommCount(comm, &own_size));
  EXPECT(own_rank == rank && own_size == size);
}
